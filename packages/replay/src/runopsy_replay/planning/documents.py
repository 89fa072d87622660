"""Plans as documents: named by the digest of their content, so that an edit cannot go unnoticed.

Every kind of plan is a JSON object with `version`, `kind`, `id` and `store`.
"""

import json
from pathlib import Path
from typing import Any

import orjson
from blake3 import blake3
from pydantic import BaseModel

from runopsy_core.errors import Refused, RunopsyError, describe_os_error
from runopsy_core.store.layout import check_version
from runopsy_core.store.runs import Store

Document = dict[str, Any]
"""A plan of any kind, as JSON."""
MAX_PLAN_BYTES = 1 << 30


def to_document(plan: BaseModel) -> Document:
    return plan.model_dump(mode="json")


def document_id(document: Document, store: Store) -> str:
    """Keyed by the store: a plan is good only where it was made, and cannot be edited and renamed."""
    content = {key: value for key, value in document.items() if key != "id"}
    return blake3(orjson.dumps(content, option=orjson.OPT_SORT_KEYS), key=store.key).hexdigest(16)


def check_unedited(document: Document, store: Store) -> None:
    has_runs = store.run_folder(str(document.get("run"))).is_dir() or bool(store.ids())
    try:
        intact = has_runs and document_id(document, store) == document.get("id")
    except orjson.JSONEncodeError:
        intact = False
    if not intact and (document.get("store") != str(store.path) or not has_runs):
        raise Refused(
            f"This plan was made in another store, {document.get('store')}, and is not from the store {store.path}. "
            "A plan is good only where it was made, since it rests on that store's run, files and approvals. "
            f"Ask for the run (`runopsy pack {document.get('run', 'RUN')}`), `runopsy import` it, and make a new plan."
        )
    if not intact:
        raise Refused(
            f"This plan was edited after it was made, or is not from the store {store.path}; make a new plan."
        )


def write_document(document: Document, path: Path) -> None:
    try:
        path.write_bytes(orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
    except OSError as error:
        raise RunopsyError(
            f"Cannot write the plan to {path}: {describe_os_error(error)}; choose another place."
        ) from None


def read_document(path: Path) -> Document:
    try:
        if path.stat().st_size > MAX_PLAN_BYTES:
            raise RunopsyError(f"{path} is over 1 GiB, which no plan is; check the file name.")
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise RunopsyError(
            f"Cannot read the plan: {describe_os_error(error)}; `runopsy plan -o FILE` writes one."
        ) from None
    except (ValueError, RecursionError) as error:
        raise RunopsyError(f"{path} is not valid JSON ({error}); make the plan again.") from None
    if not isinstance(document, dict) or not {"id", "version"} <= document.keys():
        raise RunopsyError(f"{path} is not a plan; `runopsy plan -o FILE` writes one.")
    check_version(document["version"], f"The plan {path}")
    return document
