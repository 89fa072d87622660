"""Gives a bundle's program its variables and its rows. That happens inside the isolation, never outside it."""

import base64
import importlib.util
import os
import random
import tempfile
import time

from runopsy_adapter.seams.sql.remote import ScratchRoute, routes
from runopsy_core.model import Header
from runopsy_replay.forks.protocol import Environment, ScratchDatabases


def set_environment(given: Environment) -> None:
    os.environ.update(given.variables)
    for name, text in given.defaults.items():
        os.environ.setdefault(name, text)
    time.tzset()
    if given.wsgi and importlib.util.find_spec("flask"):
        _lend_instance_folder()
    random.seed(given.seed)


def _lend_instance_folder() -> None:
    """Flask applications make theirs as they start. Git leaves it out of a checkout, which is read-only here."""
    application = importlib.import_module("flask").Flask
    find, lent = application.auto_find_instance_path, tempfile.mkdtemp()
    application.auto_find_instance_path = lambda app: path if os.path.isdir(path := find(app)) else lent


def use_databases(given: ScratchDatabases, recorded: Header) -> None:
    files = {}
    for name, image in given.sqlite.items():
        descriptor, files[name] = tempfile.mkstemp(suffix=".db")
        with open(descriptor, "wb") as file:
            file.write(base64.b64decode(image))
    route = ScratchRoute(recorded.recorded_at, files, tuple(given.unread))
    routes.update({dialect: route for dialect, used in (("postgres", given.postgres), ("sqlite", files)) if used})
