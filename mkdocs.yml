site_name: fedpoison
site_description: Exact, fast simulation of poisoning in federated learning
strict: true
use_directory_urls: false  # so that site/index.html opens from the disk

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    primary: blue grey

hooks: [manual/hooks.py]
not_in_nav: |
  figures/*.md
  source/*.md
validation:
  anchors: warn
  unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            separate_signature: true
            show_source: false
            show_bases: false
            show_labels: false
            heading_level: 2

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - Use your own model and loss: own-model.md
      - Use your own data: own-data.md
      - Use the usual recipe for images: images.md
      - Train as federations do: training.md
      - Write a rule or an attack: extending.md
      - Write a way of training: algorithms.md
      - Use a Flower client as an attack: flower-attack.md
      - Make a sweep of your own: sweeps.md
      - Write a scenario: scripts.md
      - Compare rules: compare.md
      - See why a defence lost: trace.md
      - Read results in pandas: pandas.md
      - Give each source a model: personal.md
      - Study backdoors: backdoors.md
      - Add privacy and compression: privacy.md
      - Attack with data alone: poisons.md
      - Audit a table: audit.md
      - Defend a Flower app: flower.md
      - Use a GPU: gpu.md
      - Use a cluster: cluster.md
  - Ideas:
      - One round: round.md
      - Threat models: threats.md
      - Glossary: glossary.md
      - The attack suite auto: auto.md
      - Takeover: takeover.md
      - Non-convex learners: nonconvex.md
  - Look up:
      - The keys of an experiment: scenarios.md
      - Rules and attacks: catalogue.md
      - Defences against backdoors: defences.md
      - Tables as data: tables.md
      - Result folders: results.md
  - Reference:
      - About it: reference.md  # manual/hooks.py adds the rest
  - Evidence:
      - Reproduction: reproduction.md
      - Performance: performance.md
      - Architecture: architecture.md
