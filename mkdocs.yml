site_name: eljax
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false
  titles_only: true
# So that the pages also open from the disk, without a server.
use_directory_urls: false

strict: true
validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn

hooks: [docs/pages.py]
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/pages.py]
            heading_level: 1
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
            # The annotations say little, since most arguments take any container.
            docstring_options: {warn_missing_types: false}
