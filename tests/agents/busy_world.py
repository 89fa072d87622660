"""The scripted world, for programs with several users. Each request must hold its whole conversation."""

import json
import re
import threading
from collections import Counter

from tests.agents import world


class BusyWorld(world.World):
    """With `at_once`, each reply waits until that many conversations have come as far, so that they overlap.

    `overlapped` turns false if they did not come. With `parallel`, the model asks for its tools in pairs.
    """

    def __init__(self, *arguments, at_once=1, parallel=False):
        self.at_once, self.parallel, self.overlapped = at_once, parallel, True
        self._arrivals, self._turn = Counter(), threading.Condition()
        super().__init__(*arguments)

    def _charge(self, path, body):
        with self._turn:
            return super()._charge(path, body)

    def _reply(self, path, body):
        encode = next((encode for ending, encode in world.FORMATS.items() if path.endswith(ending)), None)
        if encode is None:
            return super()._reply(path, body)
        request = json.loads(body)
        if not request.get("tools"):
            return 200, *encode(path, request, world.Move(text="ok"))

        conversation = json.dumps(request)
        move = world.decide(conversation, self.parallel)
        self._wait_for_others(move.calls[0].name if move.calls else "answer")
        for call in move.calls:
            call.name = next(iter(re.findall(rf"mcp__\w+__{call.name}", conversation)), call.name)
        self.exchanges.append(world.Exchange(conversation, move))
        return 200, *encode(path, request, move)

    def _wait_for_others(self, stage):
        with self._turn:
            self._arrivals[stage] += 1
            self._turn.notify_all()
            if self.overlapped and not self._turn.wait_for(lambda: self._arrivals[stage] >= self.at_once, timeout=90):
                self.overlapped = False
