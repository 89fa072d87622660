# Written by `runopsy cloud init`. `runopsy replay --cloud` starts it; it is yours to edit.
name: runopsy replay
run-name: runopsy replay ${{ inputs.id }}

on:
  workflow_dispatch:
    inputs:
      id:
        description: Names the request
        required: true
        type: string
      request:
        description: What to replay, as JSON
        required: true
        type: string
      minutes:
        description: The job's time limit
        required: true
        type: string

permissions:
  contents: read

jobs:
  replay:
    runs-on: <runner>
    timeout-minutes: ${{ fromJSON(inputs.minutes) }}
    steps:
      - name: Refuse a re-run
        run: |
          if [ "$GITHUB_RUN_ATTEMPT" != 1 ]; then
            echo "::error::An approval is good once, so a re-run is refused; start a new replay."
            exit 3
          fi
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "<python>"
      - name: Install the sandbox
        if: runner.environment == 'github-hosted'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap >/dev/null
          # Bubblewrap needs user namespaces, which Ubuntu restricts. The machine is thrown away after the job.
          sudo sysctl -q -e -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the project's dependencies
        working-directory: <folder>
        run: |
          <install>
      # The inputs are read from the event's file: they are in no script, and not in the log.
      - name: Replay
        id: replay
        run: python -P -m runopsy_replay.cloud.job
        env:
          RUNOPSY_RESULT: ${{ runner.temp }}/result.age
      - uses: <upload>
        if: ${{ !cancelled() }}
        with:
          name: runopsy-result
          path: ${{ runner.temp }}/result.age
          if-no-files-found: ignore
          retention-days: 7
