"""What a call that is not performed gets in place of its result."""

from runopsy_adapter import wire
from runopsy_adapter.calls import Call
from runopsy_core.identity import canonical, first_difference
from runopsy_core.records import NearestCall
from runopsy_core.trees import Tree
from runopsy_replay.routing.playhead import Playhead
from runopsy_replay.routing.results import fit_result


def fitted(playhead: Playhead, call: Call, value: Tree) -> Tree:
    if call.kind in ("http", "model"):
        return wire.as_response(value, call.about, call.args)
    nearest = playhead.ancestry.nearest(playhead.live(call))
    return fit_result(nearest, value) if nearest else value


def stand_in(playhead: Playhead, call: Call) -> Tree:
    """The result of the nearest recorded call, if there is one to use."""
    nearest = playhead.ancestry.nearest(playhead.live(call))
    if call.kind != "http":
        return nearest.result_tree if nearest and nearest.status == "ok" else None
    if nearest and wire.is_stored_response(nearest.result_tree):
        return nearest.result_tree
    return fitted(playhead, call, {})


def describe_nearest(playhead: Playhead, call: Call) -> NearestCall | None:
    live = playhead.live(call)
    if (nearest := playhead.ancestry.nearest(live)) is None:
        return None
    found = first_difference(canonical(call.kind, nearest.args_tree), live.canonical)
    return NearestCall(run=playhead.ancestry.owner[nearest].id, step=nearest.index, difference=found and str(found))
