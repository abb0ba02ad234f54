# .github/workflows/preflight.yml. Set the repository variable DSDOCTOR_SOURCE to a git URL or a wheel.
name: preflight
on: [push, pull_request]
jobs:
  preflight:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: pipx install "$DSDOCTOR_SOURCE"
        env:
          DSDOCTOR_SOURCE: ${{ vars.DSDOCTOR_SOURCE }}
      - run: dsdoctor check --static --script train.sh --format github
