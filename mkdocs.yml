site_name: tf-action-dists
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # Fonts would come from another host.

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {ignore_init_summary: true, warn_missing_types: false}
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - concepts.md
  - How to:
      - how-to/choose-a-family.md
      - how-to/masks.md
      - how-to/limits.md
      - how-to/dependent-actions.md
      - how-to/candidates.md
      - how-to/observations.md
      - how-to/explore.md
      - how-to/train.md
      - how-to/command.md
      - how-to/off-policy.md
      - how-to/teams.md
      - how-to/cluster.md
      - how-to/demonstrations.md
      - how-to/diagnose.md
      - how-to/deploy.md
      - how-to/own-loop.md
      - how-to/own-family.md
  - Reference:
      - reference/api.md
      - reference/families.md
      - reference/rllib.md
      - reference/formats.md
  - performance.md
  - development.md
