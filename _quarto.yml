project:
  type: website
  output-dir: _docs
  render:
    - "**/*.ipynb"
  resources:
    - site/fonts/*
    - figures/**
    - playground/**

website:
  title: hicem
  description: Hierarchical concept embedding models and Concept Splitting
  favicon: site/icon.svg
  page-navigation: true
  search:
    type: overlay
    collapse-after: 8 # the whole reference is one page
  page-footer: >-
    An independent implementation, under the MIT licence.
    Numbers marked "reported" are the paper's, and the datasets belong to their authors.
  navbar:
    logo: site/icon.svg
    logo-alt: Home
    left:
      - { text: Chapters, href: 01_hicem.ipynb }
      - { text: Playground, href: playground.ipynb }
      - { text: Results, href: results/verdicts.ipynb }
      - { text: Guides, href: guides/library.ipynb }
      - { text: Reference, href: reference.ipynb }
  sidebar:
    - title: Chapters
      contents:
        - { text: 1. The HiCEM, href: 01_hicem.ipynb }
        - { text: 2. Splitting with autoencoders, href: 02_sae_splitting.ipynb }
        - { text: 3. Splitting by clustering, href: 03_cluster_splitting.ipynb }
        - { text: 4. PseudoKitchens, href: 04_pseudokitchens.ipynb }
        - { text: 5. Reproducing the tables, href: 05_tables.ipynb }
        - { text: 6. Corrections that are obeyed, href: 06_corrections.ipynb }
    - title: Results
      contents:
        - results/verdicts.ipynb
        - experiments.ipynb
        - results/contents.ipynb
        - results/benchmarks.ipynb
        - section: The main results
          contents:
            - results/table_01.ipynb
            - results/table_02.ipynb
            - results/table_03.ipynb
            - results/table_04.ipynb
            - results/figures_04_05.ipynb
            - results/figures_14.ipynb
        - section: Splitting by clustering
          contents:
            - results/table_05.ipynb
            - results/table_06.ipynb
            - results/table_07.ipynb
            - results/figures_06_07.ipynb
        - section: Perfect embeddings
          contents:
            - results/table_12.ipynb
            - results/table_13.ipynb
            - results/table_14.ipynb
            - results/figures_13.ipynb
        - section: The data and the study
          contents:
            - results/table_08.ipynb
            - results/table_09.ipynb
            - results/figures_08_09.ipynb
            - results/table_10.ipynb
            - results/table_11.ipynb
            - results/figures_10_11.ipynb
    - title: Guides
      contents:
        - section: On your data
          contents:
            - guides/fine_labels.ipynb
            - guides/workbench.ipynb
            - guides/second_month.ipynb
            - guides/text.ipynb
            - guides/library.ipynb
            - guides/your_data.ipynb
            - guides/selection.ipynb
            - guides/pytorch.ipynb
            - guides/extending.ipynb
            - guides/study.ipynb
        - section: Reproducing the paper
          contents:
            - guides/running.ipynb
            - guides/cluster.ipynb
            - guides/kitchens.ipynb
            - guides/deviations.ipynb
            - guides/performance.ipynb
    - title: Reference
      collapse-level: 1
      contents:
        - reference.ipynb
        # A module that is not named here is plumbing: it is left out of the search, and modules.ipynb lists it.
        - section: Models
          contents:
            - api/hierarchy.ipynb
            - api/models/flat.ipynb
            - api/models/interventions.ipynb
            - api/models/obedient.ipynb
            - api/models/beliefs.ipynb
            - api/models/calibration.ipynb
            - api/models/label_free.ipynb
            - api/models/post_hoc.ipynb
            - api/training.ipynb
            - api/evaluation.ipynb
        - section: Finding groups
          contents:
            - api/splitting/varieties.ipynb
            - api/splitting/views.ipynb
            - api/splitting/cuts.ipynb
            - api/splitting/counts.ipynb
            - api/splitting/overlaps.ipynb
            - api/splitting/spreading.ipynb
            - api/splitting/matching.ipynb
            - api/splitting/keeping.ipynb
        - section: Things in scenes
          contents:
            - api/backbones/patches.ipynb
            - api/splitting/carriers.ipynb
            - api/splitting/things.ipynb
            - api/splitting/detectors.ipynb
        - section: Names, reasons and checks
          contents:
            - api/naming/pictures.ipynb
            - api/naming/phrases.ipynb
            - api/naming/probes.ipynb
            - api/explain/explanation.ipynb
            - api/explain/regions.ipynb
            - api/estimator/second_opinion.ipynb
            - api/estimator/familiarity.ipynb
        - section: Backbones and datasets
          contents:
            - api/backbones/registry.ipynb
            - api/datasets/mnist_add.ipynb
            - api/datasets/shapes.ipynb
            - api/datasets/cub.ipynb
            - api/datasets/awa2.ipynb
            - api/datasets/pseudokitchens.ipynb
            - api/datasets/imagenet.ipynb
        - section: The paper's experiments
          contents:
            - api/paper/run/profiles.ipynb
            - api/paper/run/ours.ipynb
            - api/paper/show/claims.ipynb
            - api/paper/show/verdicts.ipynb
        - modules.ipynb

format:
  html:
    theme: [default, site/theme.scss]
    css: site/fonts.css
    filters: [site/tables.lua, site/text.lua]
    highlight-style: a11y
    # MathML needs no script, and so no CDN.
    html-math-method: mathml
    html-table-processing: none
    lang: en-GB
    toc: true
    toc-depth: 2
    code-overflow: scroll
    grid:
      sidebar-width: 220px
      body-width: 900px
      margin-width: 170px
      gutter-width: 1em
