"""The files that go beside a published wheel: its SBOM, its provenance and its licences.

They are made from the wheel alone and hold no date, so publishing it again gives the same bytes.
"""

from __future__ import annotations

import json
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclonedx.model import ExternalReference, ExternalReferenceType, HashAlgorithm, HashType, Property, XsUri
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.license import DisjunctiveLicense
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from rayvive.errors import RayviveError
from rayvive.outputs import signed
from rayvive.real_ray.wheels.wheel_file import Wheel


@dataclass(frozen=True)
class Release:
    """A wheel as it will be published, and the wheel that it was relabelled from, if any."""

    wheel: Wheel
    relabelled_from: Wheel | None = None


def records(release: Release) -> dict[str, bytes]:
    """File contents by relative path."""
    wheel = release.wheel
    try:
        documents = {"cdx": _sbom(wheel), "intoto": _provenance(release)}
    except (KeyError, TypeError, ValueError) as error:
        raise RayviveError(f"{wheel.path}: its build record is damaged ({error}). Build it again.") from error
    files = {
        f"{wheel.path.name}.{kind}.json": (json.dumps(document, indent=2, sort_keys=True) + "\n").encode()
        for kind, document in documents.items()
    }
    return files | {f"licenses/{wheel.name}/{path}": text for path, text in licenses(wheel).items()}


def is_record(path: Path) -> bool:
    """Return whether a file is an SBOM or a provenance statement that we wrote."""
    return signed(b'"urn:rayvive"')(path) or signed(b'"aggregate": "incomplete"')(path)


def licenses(wheel: Wheel) -> dict[str, bytes]:
    """Today's tools put them in licenses/; older ones, directly in .dist-info."""
    loose = ("LICENSE", "LICENCE", "COPYING", "NOTICE")
    older = {path: text for path, text in wheel.info_files("").items() if path.startswith(loose)}
    return older | wheel.info_files("licenses/")


def _component(pin: dict[str, Any]) -> Component:
    namespace, _, name = pin["name"].rpartition("/")
    purl = PackageURL(pin["kind"], namespace or None, name, pin["version"])
    links = (
        [ExternalReference(type=ExternalReferenceType.DISTRIBUTION, url=XsUri(pin["url"]))]
        if "url" in pin
        else []
    )
    unconfirmed = Property(
        name="rayvive:unconfirmed", value="the build fetched no archive with the pinned hash"
    )
    has_hash = "sha256" in pin and pin["confirmed"]
    return Component(
        type=ComponentType.LIBRARY,
        name=pin["name"],
        version=pin["version"],
        purl=purl,
        bom_ref=str(purl),
        licenses=[DisjunctiveLicense(id=pin["license"])] if "license" in pin else [],
        hashes=[HashType(alg=HashAlgorithm.SHA_256, content=pin["sha256"])] if has_hash else [],
        external_references=links,
        properties=[] if pin["confirmed"] else [unconfirmed],
    )


def _portable_sources(record: dict[str, Any]) -> list[dict[str, str]]:
    return list({source["file"]: source for source in record["portable"].values()}.values())


def _portable_parts(wheel: Wheel, record: dict[str, Any]) -> list[dict[str, Any]]:
    """The published wheels that it was made from, and the packages that their core holds."""
    parts = [{**source, "name": "ray", "license": "Apache-2.0"} for source in _portable_sources(record)]
    vendored = re.findall(r"^ray/.*/(\w+)-([\w.]+)\.dist-info/METADATA$", "\n".join(wheel.members), re.M)
    parts += [{"name": name.lower(), "version": version} for name, version in dict.fromkeys(vendored)]
    return [{**part, "kind": "pypi", "confirmed": True} for part in parts]


def _sbom(wheel: Wheel) -> dict[str, Any]:
    record = wheel.build_record()
    itself = {"kind": "pypi", "name": wheel.name, "version": str(wheel.version), "sha256": wheel.sha256}
    pins: list[dict[str, Any]] = []
    if record and wheel.is_portable:
        itself["license"], pins = "Apache-2.0", _portable_parts(wheel, record)
    elif record:
        itself["license"], pins = record["source"]["license"], record["components"]
    root = _component({**itself, "confirmed": True})
    parts = [_component(pin) for pin in pins]
    bom = Bom(components=parts, serial_number=uuid.uuid5(uuid.NAMESPACE_URL, f"sha256:{wheel.sha256}"))
    bom.metadata.component = root
    bom.register_dependency(root, parts)
    document: dict[str, Any] = json.loads(JsonV1Dot6(bom).output_as_string())
    del document["metadata"]["timestamp"]
    # Ray's workspace pulls in more than is pinned here, so an empty list must not read as "nothing inside".
    document["compositions"] = [{"aggregate": "incomplete", "assemblies": [str(root.bom_ref)]}]
    return document


def _file(name: str, sha256: str) -> dict[str, Any]:
    return {"name": name, "digest": {"sha256": sha256}}


def _provenance(release: Release) -> dict[str, Any]:
    """An in-toto statement with a SLSA predicate. It claims a build only where the wheel holds a record."""
    wheel, earlier, record = release.wheel, release.relabelled_from, release.wheel.build_record()
    inputs = [_file(earlier.path.name, earlier.sha256)] if earlier else []
    kind, tools = "relabel" if earlier else "publish-unchanged", {}
    parameters: dict[str, Any] = {}
    if record and wheel.is_portable:
        kind, parameters = "portable", {"release": wheel.version.public, "tags": sorted(map(str, wheel.tags))}
        inputs += [_file(source["file"], source["sha256"]) for source in _portable_sources(record)]
    elif record:
        source = record["source"]
        kind, tools = "build_ray.sh", record["tools"]
        parameters = {key: record[key] for key in ("architecture", "flags", "user_flags", "user_overrides")}
        # A local tree may hold changes that its commit does not show.
        tree: dict[str, Any] = {}
        if source["origin"] == "fetched":
            tree["uri"] = f"git+{source['url']}@refs/tags/{source['tag']}"
        if source["commit"] != "unknown":
            tree["digest"] = {"gitCommit": source["commit"]}
        parameters["source"] = source["origin"]
        inputs += [{"name": "source", **tree}] if tree else []
        inputs.append(_file(record["dashboard"]["file"], record["dashboard"]["sha256"]))
        for pin in record["components"]:
            if pin["confirmed"]:
                digest = {"sha256": pin["sha256"]} if "sha256" in pin else {"gitCommit": pin["version"]}
                inputs.append({"name": pin["name"], "digest": digest})
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [_file(wheel.path.name, wheel.sha256)],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": f"urn:rayvive:{kind}:v1",
                "externalParameters": parameters,
                "internalParameters": tools,
                "resolvedDependencies": inputs,
            },
            "runDetails": {"builder": {"id": "urn:rayvive"}},
        },
    }
