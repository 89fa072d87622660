"""The file: what is kept, what is refused, who may open it, and for how long."""

import contextlib
import json
import struct
import tracemalloc

import pyrage
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Store
from runopsy_core.values.encoding import encode
from runopsy_replay.bundles import archive, expiry, importing
from runopsy_replay.bundles.signature import signature_of
from runopsy_replay.cli.main import main
from tests.bundles.samples import make
from tests.bundles.shop import members, zipped

GOOD = archive.to_bytes(make({"status": "lost"}, files={"data.txt": b"data"}))


def with_manifest(**changes):
    files = members(GOOD)
    return zipped({**files, "manifest.json": json.dumps({**json.loads(files["manifest.json"]), **changes})})


def edited(edit):
    """Altered by someone who can also mend the digests."""
    edit(bundle := archive.from_bytes(GOOD))
    return archive.to_bytes(bundle)


def with_file(path, entry):
    return edited(lambda bundle: bundle.run.checkpoints[0]["files"].update({path: entry}))


def restated(data, name, size):
    """With the size that the zip's directory states for a member changed."""
    at = data.rindex(name.encode()) - 46 + 24
    return data[:at] + struct.pack("<I", size) + data[at + 4 :]


BAD = {
    "empty": (b"", "is empty"),
    "text": (b"hello", "not a .repro bundle"),
    "another zip": (zipped({"a.txt": "a"}), "no manifest.json"),
    "truncated": (GOOD[:-40], "truncated"),
    "altered mock": (zipped({**members(GOOD), "mocks/calls.jsonl": b"{}"}), "altered: mocks/calls.jsonl"),
    "added member": (zipped({**members(GOOD), "extra.py": b""}), "extra.py was added"),
    "removed member": (zipped({k: v for k, v in members(GOOD).items() if k != "env.json"}), "env.json was removed"),
    "altered manifest": (with_manifest(complete=False), "altered: manifest.json"),
    "newer": (with_manifest(repro_version=2), "repro_version 2, newer"),
    "member above": (zipped({**members(GOOD), "../out.txt": b""}), "'../out.txt', which is outside"),
    "absolute member": (zipped({**members(GOOD), "/tmp/out.txt": b""}), "outside"),
    "backslashes": (zipped({**members(GOOD), "..\\out.txt": b""}), "outside"),
    "checkpoint above": (with_file("../out", ["d", 0o755, ""]), "outside"),
    "link out": (with_file("link", ["l", 0, "/etc"]), "outside"),
    "link through a link": (with_file("link", ["l", 0, "here/.."]), "outside"),
    "entry elsewhere": (edited(lambda bundle: bundle.run.entry.update(file="/usr/bin/x.py")), "outside"),
    "workspace above": (edited(lambda bundle: bundle.run.header.update(workspace="/__checkout__/..")), "outside"),
    "id": (edited(lambda bundle: bundle.run.header.update(id="../x")), "outside"),
    "step in itself": (edited(lambda bundle: bundle.run.calls[0].update(p=1)), "out of order"),
    "wrong type": (edited(lambda bundle: bundle.run.calls[0].update(k="magic")), "damaged"),
    "too large": (restated(GOOD, "env.json", 1 << 30), "past the limit of 256 MiB"),
    "nested": (zipped({"manifest.json": "[" * 100_000}), "nested"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_bundle_is_refused_with_its_cause_and_nothing_is_written(case, tmp_path, monkeypatch, capsys):
    data, cause = BAD[case]
    (folder := tmp_path / "checkout").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("RUNOPSY_STORE", raising=False)
    (folder / "bad.repro").write_bytes(data)
    for words in (["repro", "--yes"], ["shrink", "--yes"], ["import"]):
        assert main([*words, "bad.repro"]) == 2
        assert cause in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == [folder, folder / "bad.repro"]


def test_a_member_that_understates_its_size_is_never_unpacked():
    data = restated(zipped({**members(GOOD), "env.json": bytes(50 << 20)}), "env.json", 100)
    tracemalloc.start()
    try:
        with pytest.raises(RunopsyError, match="damaged"):
            archive.from_bytes(data)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@given(st.integers(0, len(GOOD) - 1), st.integers(1, 255))
def test_no_changed_byte_changes_what_is_read(place, flip):
    data = GOOD[:place] + bytes([GOOD[place] ^ flip]) + GOOD[place + 1 :]
    with contextlib.suppress(RunopsyError):
        assert archive.to_bytes(archive.from_bytes(data)) == GOOD


def test_unknown_keys_and_members_are_kept():
    bundle = archive.from_bytes(with_manifest(ticket="T-7", repro_version="1.4"))
    bundle.unknown_keys["request.json"] = {"region": "eu"}
    bundle.unknown_members["fixtures/cache.json"] = b"{}"
    bundle.env["locale"] = bundle.run.calls[0]["cost"] = "kept"
    again = archive.from_bytes(archive.to_bytes(bundle))
    assert again == bundle and again.manifest["ticket"] == "T-7"


def test_only_a_recipient_opens_an_encrypted_bundle(tmp_path, monkeypatch):
    ours, theirs = (pyrage.x25519.Identity.generate() for _ in range(2))
    (tmp_path / "key").write_text(f"\ufeff# public key: {ours.to_public()}\r\n\r\n{ours}\r\n")
    data = archive.to_bytes(archive.from_bytes(GOOD), [str(ours.to_public())])
    assert pyrage.decrypt(data, [ours]) == GOOD
    for content, keys, cause in (
        (data, [], "is encrypted"),
        (data, [str(theirs)], "another key"),
        (data[:-9], [tmp_path / "key"], "truncated"),
    ):
        with pytest.raises(RunopsyError, match=cause):
            archive.from_bytes(content, identities=keys)
    (tmp_path / "bug.repro").write_bytes(data)
    assert main(["import", f"{tmp_path}/bug.repro", "-i", f"{tmp_path}/key", "--store", f"{tmp_path}/store"]) == 0
    monkeypatch.setenv("RUNOPSY_IDENTITY", str(tmp_path / "key"))
    assert archive.from_bytes(data) == archive.from_bytes(GOOD)
    for recipient, cause in (("age1nonsense", "not an age recipient"), (f"{tmp_path}/key", "is a private key")):
        with pytest.raises(RunopsyError, match=cause):
            archive.to_bytes(make(), [recipient])


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_expired_bundles_are_refused_and_swept(scheme, tmp_path, capsys):
    old, recipient = make(expires_in=-5), str(pyrage.x25519.Identity.generate().to_public())
    archive.write(old, tmp_path / "old.repro")
    archive.write(old, tmp_path / expiry.file_name(old), [recipient])
    archive.write(make(expires_in=60), tmp_path / "new.repro")
    (tmp_path / "unreadable.repro").write_text("?")
    assert main(["import", str(tmp_path / "old.repro"), "--store", str(tmp_path / "store")]) == 3
    assert "expired at" in capsys.readouterr().err
    assert len(expiry.sweep(f"{scheme}{tmp_path}")) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.repro", "unreadable.repro"]


def test_imported_runs_go_when_their_bundle_expires(tmp_path):
    store = Store(tmp_path / "store")
    old, new = (importing.import_bundle(make(expires_in=seconds), store, tmp_path) for seconds in (-5, 60))
    assert expiry.sweep_imported(store) == [old.id]
    assert store.ids() == [new.id]


def test_a_signature_ignores_data_and_tells_errors_apart():
    def signature(error):
        return signature_of("failed", encode(error))["id"]

    one = signature(ValueError("no plan for Ada King (ada@a.example), order 17"))
    assert one == signature(ValueError("no plan for Bo (b.c@d.example), order 9000"))
    assert len({one, signature(KeyError("tier")), signature(KeyError("plan")), signature(IndexError("tier"))}) == 4
