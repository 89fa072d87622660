PYTHON ?= python3
# uv trusts the same certificates as pip, which matters behind a proxy.
UV = UV_SYSTEM_CERTS=1 .venv/bin/uv

.PHONY: demo demo-real-model ui test test-agents lint bench lock

demo: .venv/demo
	.venv/bin/python examples/support/demo.py

# Needs llama.cpp on PATH, and downloads a small model: see docs/accuracy.md.
demo-real-model: .venv/real-model
	.venv/bin/python examples/real_model/demo.py

ui: .venv/demo
	.venv/bin/python examples/support/demo.py --ui

# Forks cannot write bytecode, and would compile our source anew each time.
test: .venv/all
	.venv/bin/python -m compileall -q -x starter-pack packages
	.venv/bin/python -m pytest -q -n 3 --dist worksteal

# Other people's agents, with loopback alone. AGENT=crewai selects one.
test-agents: .venv/all
	.venv/bin/python -m compileall -q -x starter-pack packages
	.venv/bin/python -m tests.agents.environments $(AGENT)
	.venv/bin/python -m tests.agents.coding $(AGENT)
	bwrap --dev-bind / / --unshare-net --die-with-parent .venv/bin/python -m pytest -q tests/agents -k "$(AGENT)"

lint: .venv/all
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/all
	UV_SYSTEM_CERTS=1 .venv/bin/python -m benchmarks.bench

lock: .venv/bin/uv
	$(UV) pip compile -q --universal --python-version 3.11 --all-extras --group demo --group test --group lint \
		--no-header --no-annotate pyproject.toml -o requirements.lock

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q uv

.venv/demo: pyproject.toml requirements.lock | .venv/bin/uv
	$(UV) pip install -q -p .venv --compile-bytecode -c requirements.lock --group demo -e .
	touch $@

.venv/real-model: .venv/demo
	$(UV) pip install -q -p .venv -c requirements.lock --group real-model
	touch $@

.venv/all: pyproject.toml requirements.lock | .venv/bin/uv
	$(UV) pip install -q -p .venv --compile-bytecode -r requirements.lock -e .
	touch $@
