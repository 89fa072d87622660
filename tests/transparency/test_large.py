"""What is done in parts to save memory gives what it would give whole."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.vault import Vault, VaultWriter
from runopsy_core.values.trees import preview
from runopsy_replay.privacy import personal
from runopsy_replay.privacy import phrases as windows
from runopsy_replay.privacy.phrases import Substitution

PERSONAL = (
    *("ada@example.org", "+44 20 7946 0958", "(555) 010-0199", "078-05-1120", "DE89 3704 0044 0532 0130 00"),
    *("4111 1111 1111 1111", "4111111111111111", "tok_1234abcd5678", "sess-1234abcd5678", "Dear\nAda Lovelace"),
    *("Mrs. Byron", "Prof Babbage", "my name is Ada", "My name is Ada", "Ada O'Neil <ada@example.org>", "Hi Zoë Åberg"),
)
texts = st.lists(st.sampled_from([*PERSONAL, "some plain words " * 50, "x" * 7]), max_size=12).map(" ".join)


@given(texts, st.integers(1, 60))
def test_personal_data_is_found_and_replaced_wherever_a_window_ends(text, size):
    substitution = Substitution({("ada", "lovelace"): ("eve", "mitchell"), ("Byron",): ("smith",)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "_WINDOW_CHARS", size)
        found, replaced = personal._find_forms(text, prose=True), substitution.text(text)
    for form in personal._SIGNS:
        assert [match.span() for match in found.get(form, ())] == [match.span() for match in form.finditer(text)]
    assert replaced == re.sub("Ada Lovelace", "Eve Mitchell", text).replace("Byron", "Smith")


def test_a_vault_past_what_is_held_plain_gives_back_every_value(tmp_path):
    values = {"lines": "".join(f"row {n} é\r\n" for n in range(700_000)), "one line": json.dumps([*range(200_000)])}
    writer = VaultWriter(tmp_path / "vault", Redactor())
    stored = json.loads(writer.put(values))
    writer.close()
    is_same = Vault(tmp_path / "vault").get(stored) == values
    assert is_same


def test_a_preview_of_a_long_value_is_its_beginning():
    value = {"rows": [{"text": "x" * 500}] * 500}
    assert preview(value, 40) == json.dumps(value)[:37] + "..."


def test_a_file_too_large_for_a_plan_is_refused(project):
    project.record("@rr.tool\ndef get_one(): return 1\n@rr.agent(workspace='.')\ndef main(): get_one()")
    with open(project.folder.parent / "huge", "wb") as file:
        file.truncate(2 << 30)
    assert "over the 100 MiB" in project.cli("plan", "last", "--at", 1, "--file", "a=../huge", code=2).stderr


@pytest.mark.parametrize("place", [0, (1 << 19) - 12, 3 << 19])
def test_a_secret_is_found_anywhere_in_a_long_text(place):
    padding = "row 12 ok\n" * 160_000
    for line in ("Bearer a1B2c3D4e5F6g7H8", "ya29.a1B2c3D4e5F6g7H8i9J0kk", "DB_PASSWORD=a1B2c3D4e5F6g7H8"):
        is_hidden = "a1B2c3D4" not in Redactor().text(f"{padding[:place]}\n{line}\n{padding[place:]}")
        assert is_hidden, line
