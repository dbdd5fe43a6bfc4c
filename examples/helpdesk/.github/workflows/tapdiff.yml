name: Model calls
on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          # tapdiff is not on PyPI. Set this repository variable to a git+https://...@COMMIT URL, or a wheel's.
          TAPDIFF_SOURCE: ${{ vars.TAPDIFF_SOURCE }}
        run: |
          pipx install --python python3.12 "${TAPDIFF_SOURCE:?Set the repository variable TAPDIFF_SOURCE}"
          pip install -r requirements.txt
      - name: Run the tests against the snapshot
        run: tapdiff test snapshots --markdown report.md --junit report.xml --html report.html -- pytest
      - name: Show the verdict on the run's page
        if: ${{ !cancelled() && hashFiles('report.md') }}
        run: cat report.md >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the reports
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: tapdiff-reports
          path: report.*
