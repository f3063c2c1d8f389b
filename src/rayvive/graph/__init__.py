"""The step graph: one step of a policy's network as plain ONNX data, and the passes that edit it.

Start with `policy_spec.PolicySpec`, which defines a policy, and `model.StepGraph`, its network.
`builder` writes graphs. Pickles name the classes here, so they keep their names and modules.
"""
