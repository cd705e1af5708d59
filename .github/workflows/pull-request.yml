# The logic is in `lungtmb stale` and `lungtmb review`, which also run on your machine.
name: Pull request

on: pull_request

permissions:
  contents: read

concurrency: # an older run must not overwrite a newer one's comment
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  stale:
    name: Results are up to date
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make venv
      - run: .venv/bin/lungtmb stale

  review:
    name: Validate and compare
    runs-on: ubuntu-latest
    timeout-minutes: 90
    outputs:
      artifact: ${{ steps.upload.outputs.artifact-id }}
    steps:
      # The pull request merged into its base branch, whose tip is the first parent.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make venv
      - name: Install the remote's driver
        if: vars.DVC_EXTRA
        env:
          DVC_EXTRA: ${{ vars.DVC_EXTRA }}
        run: .venv/bin/uv pip install --quiet --python .venv --constraints requirements.lock "dvc[$DVC_EXTRA]"
      - name: Review
        env: # both are empty for forks and Dependabot
          DVC_CONFIG_LOCAL: ${{ secrets.DVC_CONFIG_LOCAL }}
          DVC_KEY_FILE: ${{ secrets.DVC_KEY_FILE }}
        run: |
          route=(--synthetic)
          if [ -n "$DVC_CONFIG_LOCAL" ]; then
            route=()
            umask 077
            mkdir -p local
            printenv DVC_CONFIG_LOCAL > .dvc/config.local
            printenv DVC_KEY_FILE > local/remote.key
          fi
          .venv/bin/lungtmb review 'HEAD^1' --output "$RUNNER_TEMP/review.md" "${route[@]}"
      - name: Write the summary
        if: ${{ !cancelled() }}
        run: |
          # Otherwise the comment would go on showing an earlier commit's result.
          [ -s "$RUNNER_TEMP/review.md" ] ||
            echo "The review of $GITHUB_SHA did not finish. See the job's log." > "$RUNNER_TEMP/review.md"
          cat "$RUNNER_TEMP/review.md" >> "$GITHUB_STEP_SUMMARY"
      - id: upload
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: review
          path: ${{ runner.temp }}/review.md
          overwrite: true
          retention-days: 7

  # Apart from the review, so that the pull request's code never holds a token that can write.
  comment:
    name: Comment
    needs: review
    if: >-
      !cancelled() && needs.review.outputs.artifact
      && github.event.pull_request.head.repo.full_name == github.repository
      && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: review
      - name: Post or update the comment
        env:
          GH_TOKEN: ${{ github.token }}
          GH_TELEMETRY: "false"
          NUMBER: ${{ github.event.pull_request.number }}
          MARKER: <!-- lungtmb review -->
        run: |
          issues="repos/$GITHUB_REPOSITORY/issues"
          { echo "$MARKER"; cat review.md; } > comment.md
          # By marker: the bot's last comment may be another workflow's.
          ours=$(gh api --paginate "$issues/$NUMBER/comments" --jq \
            '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARKER))) | .id')
          if [ -n "$ours" ]; then
            gh api --silent --method PATCH "$issues/comments/${ours%%$'\n'*}" --field body=@comment.md
          else
            gh api --silent --method POST "$issues/$NUMBER/comments" --field body=@comment.md
          fi
