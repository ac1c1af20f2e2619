"""Rewrites the JSON Schemas of the run folder, in docs/schemas."""

import json
from pathlib import Path

from pydantic import BaseModel

from rollcage.records import Episode
from rollcage.store.folder import Manifest

MODELS: dict[str, type[BaseModel]] = {"episode": Episode, "run": Manifest}

for name, model in MODELS.items():
    path = Path(__file__).parent.parent / "docs" / "schemas" / f"{name}.json"
    path.write_text(json.dumps(model.model_json_schema(mode="serialization"), indent=1) + "\n")
