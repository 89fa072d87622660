import functools
from pathlib import Path

from agent_vcr import VCRRecorder
from work import asker, openai_client

CALLS = 500


def record(work):
    recorder = VCRRecorder(output_dir=".vcr")
    recorder.start_session("work")

    def step(function, value, **options):
        result = function(value, **options)
        recorder.record_step(function.__name__, {"input": value}, {"output": result})
        return result

    work(functools.partial(step, asker(openai_client())), lambda function: functools.partial(step, function))
    recorder.save()


def survived():
    kept = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    return sum(name in kept for name in (b'"ask"', b"lookup_order", b"write_note", b"charge_card"))
