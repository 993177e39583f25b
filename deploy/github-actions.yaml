# Copy it to .github/workflows/. The step fails if the model is refused or misses a gate.
name: compile
on: [push]

permissions:
  contents: read

jobs:
  compile:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      TENSORMILL_SERVER: ${{ vars.TENSORMILL_SERVER }}
      TENSORMILL_TOKEN: ${{ secrets.TENSORMILL_TOKEN }}
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The variable is the path or address of the wheel that `make wheels` builds.
      - name: Install the client
        run: pip install "$WHEEL"
        env:
          WHEEL: ${{ vars.TENSORMILL_CLIENT_WHEEL }}
      # The baseline is the id of the job whose bundle you ship. Leave it unset for the first.
      - name: Compile and check
        run: |
          against=()
          if [ "$BASELINE" ]; then
            against=(--baseline "$BASELINE" --max-regression 0.01 --max-slowdown "$MAX_SLOWDOWN")
          fi
          tensormill compile model.onnx -o model.mill --target cpu:x86-64 \
            --precision int8 --calibration calibration.npz --min-cosine "$MIN_COSINE" \
            "${against[@]}" --wait-for-device --require-checked \
            --summary "$GITHUB_STEP_SUMMARY" --report report.html --json > report.json
        env:
          MIN_COSINE: "0.99"
          MAX_SLOWDOWN: "1.1"
          BASELINE: ${{ vars.TENSORMILL_BASELINE }}
      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() }}
        with:
          name: model
          path: |
            model.mill
            report.json
            report.html
