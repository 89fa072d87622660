"""A replay as JUnit XML: a `changed` item is a failure, an `errored` one an error, and a `partial` one skipped."""

from xml.etree import ElementTree

from runopsy_replay.suites.records import ReplayReport
from runopsy_replay.suites.render import details, headline
from runopsy_replay.text.terminal import clean


def _text(value: object) -> str:
    """XML has no way to write control characters, nor these two."""
    return clean(value).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def junit_xml(document: ReplayReport) -> bytes:
    items, name = document["items"], _text(document.get("dataset") or "runs")
    counts = {"tests": len(items), "failures": document["changed"], "errors": document["errored"]}
    counts["skipped"] = document.get("partial", 0)
    totals = {key: str(count) for key, count in counts.items()} | {"time": f"{sum(i['seconds'] for i in items):.3f}"}
    root = ElementTree.Element("testsuites", totals, name="runopsy replay")
    suite = ElementTree.SubElement(root, "testsuite", totals, name=name)
    for item in items:
        names = {"classname": f"runopsy.{name}", "name": _text(f"{item['name']} {item['title']}".strip())}
        case = ElementTree.SubElement(suite, "testcase", names, time=str(item["seconds"]))
        if item["status"] != "same":
            tag = {"errored": "error", "partial": "skipped"}.get(item["status"], "failure")
            problem = ElementTree.SubElement(case, tag, type=_text(item["status"]), message=_text(headline(item)))
            problem.text = "\n".join(map(_text, [headline(item), *details(item, 2000)]))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
