"""What a push of the temporary branch would set off, as far as the repository's files tell."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from runopsy_adapter.wire.conversation import Json
from runopsy_core.settings import FILE_NAME, Settings, editing_settings
from runopsy_replay.cloud import workflow
from runopsy_replay.cloud.repository import BRANCH_PREFIX

_SERVICES = {
    "Vercel": "vercel.json .vercel",
    "Netlify": "netlify.toml",
    "AWS Amplify": "amplify.yml",
    "Cloudflare": "wrangler.toml wrangler.json wrangler.jsonc",
    "Render": "render.yaml",
    "Railway": "railway.json railway.toml",
    "Cloud Build": "cloudbuild.yaml cloudbuild.yml",
    "CodeBuild": "buildspec.yml",
    "CircleCI": ".circleci/config.yml",
    "Travis CI": ".travis.yml",
    "Azure Pipelines": "azure-pipelines.yml",
    "Buildkite": ".buildkite",
    "Jenkins": "Jenkinsfile",
    "Drone": ".drone.yml",
    "AppVeyor": "appveyor.yml .appveyor.yml",
    "GitLab CI": ".gitlab-ci.yml",
}
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "?", "+": "+"}


class Trigger(NamedTuple):
    path: str
    reason: str


def _listed(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _matches(patterns: Any, name: str) -> bool:
    """GitHub's filters: the last pattern that fits decides, and `?` and `+` repeat the character before."""

    def translate(match: re.Match[str]) -> str:
        return _WILDCARDS.get(match[0]) or (match[0] if match[0][0] == "[" else re.escape(match[0][-1]))

    verdict = False
    for pattern in _listed(patterns):
        if re.fullmatch(re.sub(r"\\.|\[[^\]]+\]|\*\*/?|.", translate, pattern.removeprefix("!")), name):
            verdict = not pattern.startswith("!")
    return verdict


def _admits(filters: Json, branch: str) -> bool:
    if "branches" in filters:
        return _matches(filters["branches"], branch)
    if "branches-ignore" in filters:
        return not _matches(filters["branches-ignore"], branch)
    return not filters.keys() & {"tags", "tags-ignore"}


def _workflow_reason(path: Path, branch: str) -> str | None:
    try:
        on = workflow.read(path)["on"]
        events = (
            {event: filters or {} for event, filters in on.items()}
            if isinstance(on, dict)
            else {event: {} for event in _listed(on)}
        )
        if "push" in events and _admits(events["push"], branch):
            return f"runs on a push; exclude '{BRANCH_PREFIX}**' in its branches or branches-ignore"
        follows = events.get("workflow_run")
        if follows is not None and _matches(follows.get("workflows", "**"), workflow.NAME) and _admits(follows, branch):
            return f"runs after our workflow; exclude '{BRANCH_PREFIX}**' in its branches or branches-ignore"
        return "runs when any branch is made or removed" if events.keys() & {"create", "delete"} else None
    except (yaml.YAMLError, re.error, KeyError, TypeError, AttributeError, RecursionError):
        return "its triggers cannot be read"


def _vercel_excludes(root: Path, branch: str) -> bool:
    try:
        enabled = json.loads((root / "vercel.json").read_bytes())["git"]["deploymentEnabled"]
        return enabled is False or {on for rule, on in enabled.items() if _matches(rule, branch)} == {False}
    except (OSError, ValueError, KeyError, TypeError, AttributeError, re.error):
        return False


def find_triggers(root: Path, branch: str) -> list[Trigger]:
    paths = sorted(path for path in root.glob(".github/workflows/*") if path.suffix.lower() in (".yml", ".yaml"))
    found = [Trigger(str(p.relative_to(root)), reason) for p in paths if (reason := _workflow_reason(p, branch))]
    return found + [
        Trigger(name, f"{service} may build or deploy every branch")
        for service, names in _SERVICES.items()
        for name in names.split()
        if (root / name).exists() and not (service == "Vercel" and _vercel_excludes(root, branch))
    ]


def unacknowledged(triggers: list[Trigger], settings: Settings) -> list[Trigger]:
    known = settings.strings("cloud", "acknowledged", ("acknowledged",))
    return [trigger for trigger in triggers if trigger.path not in known]


def acknowledge(triggers: list[Trigger], settings: Settings, root: Path) -> Path:
    path = settings.path or root / FILE_NAME
    paths = [*settings.strings("cloud", "acknowledged"), *(trigger.path for trigger in triggers)]
    with editing_settings(path) as document:
        document.setdefault("cloud", {})["acknowledged"] = paths
    return path
