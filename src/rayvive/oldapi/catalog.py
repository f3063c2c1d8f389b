"""`ModelCatalog`: where model files register their classes."""

from __future__ import annotations

registered_models: dict[str, type] = {}


class ModelCatalog:
    @staticmethod
    def register_custom_model(model_name: str, model_class: type) -> None:
        registered_models[model_name] = model_class
