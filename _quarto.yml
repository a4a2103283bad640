project:
  type: website
  output-dir: _docs
  render:
    - "**/*.ipynb"

website:
  title: hicem
  description: Hierarchical concept embedding models and Concept Splitting
  page-navigation: true
  search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - text: Home
        href: index.ipynb
      - section: Chapters
        contents:
          - auto: "/0*.ipynb"
      - section: Results
        contents:
          - auto: "results/*.ipynb"
      - section: Guides
        contents:
          - auto: "guides/*.ipynb"
      - section: API
        contents: "api/**/*.ipynb"

format:
  html:
    # MathML and the default theme need no CDN, so equations and text read offline.
    html-math-method: mathml
    toc: true
    code-overflow: scroll
