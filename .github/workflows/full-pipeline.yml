# Runs the whole study on your own GPU machine. Checkout empties its folder on every run, so all
# that must last is in ~/lungtmb/<owner>/<repository>: inputs, work store, DVC cache and logs.
name: Full pipeline

on: workflow_dispatch

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  repro:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 7200 # GitHub's limit of five days; the next run resumes
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # Output can name cases and this machine's folders, so from here on it goes to the log file.
      - name: Link the lasting folders
        run: |
          kept="$HOME/lungtmb/$GITHUB_REPOSITORY"
          echo "::add-mask::$HOME"
          mkdir -p "$kept"/{inputs,work,cache,logs} local
          ln -s "$kept/inputs" "$kept/work" local/
          ln -s "$kept/cache" .dvc/cache
          ln -s "$kept/logs/$GITHUB_RUN_ID.log" local/run.log
      - name: Install
        env:
          DVC_EXTRA: ${{ vars.DVC_EXTRA }}
        run: |
          exec >> local/run.log 2>&1
          make venv GPU=1
          if [ -n "$DVC_EXTRA" ]; then
            .venv/bin/uv pip install --python .venv --constraints requirements.lock "dvc[$DVC_EXTRA]"
          fi
      - name: Run the pipeline
        run: |
          make repro GPU=1 2>&1 | tee -a local/run.log |
            sed -u -n -E "s/^(Running stage '[a-z_]+'):$/\1/p; s/^ERROR: (failed to reproduce '[a-z_]+').*/\1/p"
      - name: Write the summary
        run: |
          {
            echo '## dvc metrics diff: this run against the committed results'
            echo '~~~~text'
            .venv/bin/dvc metrics diff --all 2>> local/run.log
            echo '~~~~'
          } >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the results to commit
        uses: actions/upload-artifact@v6
        with:
          name: results
          overwrite: true
          path: |
            dvc.lock
            metrics
      - name: Push to the DVC remote
        env:
          DVC_CONFIG_LOCAL: ${{ secrets.DVC_CONFIG_LOCAL }}
          DVC_KEY_FILE: ${{ secrets.DVC_KEY_FILE }}
        run: |
          if [ -z "$DVC_CONFIG_LOCAL" ]; then
            echo "There is no secret DVC_CONFIG_LOCAL, so the data stays in this machine's cache."
            exit
          fi
          trap 'rm -f .dvc/config.local local/remote.key' EXIT
          (umask 077; printenv DVC_CONFIG_LOCAL > .dvc/config.local; printenv DVC_KEY_FILE > local/remote.key)
          .venv/bin/dvc push >> local/run.log 2>&1
      - name: Say where the errors are
        if: failure()
        run: echo "Errors can name cases. On the runner, see ~/lungtmb/$GITHUB_REPOSITORY/logs/$GITHUB_RUN_ID.log"
