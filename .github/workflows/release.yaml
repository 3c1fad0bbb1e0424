# Publishes a release when a tag such as v1.2.3 or v1.2.3-rc.1 is pushed. The tag gives the version.
# CONTRIBUTING.md describes the variable and the secrets that it needs.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

concurrency: release-${{ github.ref }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - name: Check the repository's settings
        if: ${{ !contains(vars.REGISTRY, '/') }}
        run: |
          echo "::error::Set the repository's variable REGISTRY to HOST/PATH, such as registry.example.com/team"
          exit 1
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # the upgrade test builds the last release
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Run all that a change must pass
        run: |
          sudo git config --system --add safe.directory "$GITHUB_WORKSPACE"
          sudo env "PATH=$PATH" .ci/run

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache: false
      - name: Name the version
        run: echo "VERSION=${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
      - name: Build
        run: make release VERSION="$VERSION" REPOSITORY="$REGISTRY/ambit"
      - name: Push the image and the chart
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<< "$REGISTRY_PASSWORD"
          make --silent image VERSION="$VERSION" REPOSITORY="$REGISTRY/ambit" PUSH=true > bin/image.txt
          helm push "bin/release/ambit-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          cat > bin/notes.md <<NOTES
          - Image: \`$(tail -n 1 bin/image.txt)\`
          - Chart: \`oci://$REGISTRY/charts/ambit\`, version $VERSION
          - [Changes and upgrade steps]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md)
          NOTES
          gh release create "$GITHUB_REF_NAME" bin/release/* --verify-tag --prerelease="$PRERELEASE" \
            --title "ambit $VERSION" --notes-file bin/notes.md
