site_name: django-resicache
strict: true

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from a CDN.

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - switching.md
  - Cache an existing site:
      - existing-site.md
      - wagtail.md
      - rest-framework.md
      - deploys.md
      - unseen.md
  - Guides:
      - tracking.md
      - functions.md
      - views.md
      - templates.md
      - tags.md
      - queries.md
      - models.md
      - write-behind.md
      - bloom.md
      - early-expiration.md
      - local.md
      - signing.md
      - testing.md
      - neighbours.md
  - Operate:
      - dashboard.md
      - command.md
      - observability.md
      - outages.md
      - topologies.md
      - runbook.md
  - Reference:
      - options.md
      - checks.md
      - guarantees.md
      - performance.md
  - Internals:
      - architecture.md
      - chaos.md
