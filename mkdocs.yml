site_name: baselines
docs_dir: build/docs # which docs/_tools/site.py writes
site_dir: build/site
plugins: [search]
theme:
  variant: classic
  font: false # nothing is fetched from elsewhere
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } }

extra_css: [site.css]
nav:
  - Start:
      - index.md
      - tutorial.md
  - Guides:
      - guides/choosing.md
      - guides/own_environment.md
      - guides/not_learning.md
      - guides/callbacks.md
      - guides/clusters.md
      - guides/demonstrations.md
      - guides/logs_and_limits.md
      - guides/games.md
      - guides/tuning.md
      - guides/deploying.md
      - guides/changing.md
      - guides/tensor_environments.md
      - guides/migrating.md
      - guides/stable_baselines3.md
  - Algorithms:
      - algorithms/ppo2.md
      - algorithms/ppo1.md
      - algorithms/trpo_mpi.md
      - algorithms/a2c.md
      - algorithms/acktr.md
      - algorithms/acktr_cont.md
      - algorithms/acer.md
      - algorithms/deepq.md
      - algorithms/pqn.md
      - algorithms/sac_discrete.md
      - algorithms/sac.md
      - algorithms/td3.md
      - algorithms/ars.md
      - algorithms/her.md
      - algorithms/replay.md
      - algorithms/imitation.md
      - algorithms/offline.md
      - algorithms/cost_limits.md
      - algorithms/ibac.md
      - algorithms/aup.md
      - algorithms/ippo.md
      - algorithms/random.md
  - Topics:
      - topics/commands.md
      - topics/python.md
      - topics/environments.md
      - topics/procgen.md
      - topics/evaluating.md
      - topics/videos.md
      - topics/recording.md
      - topics/plots.md
      - topics/logs.md
      - topics/formats.md
      - topics/limits.md
      - architecture.md
  - Reference:
      - reference/settings.md
      - reference/algorithms.md
      - reference/columns.md
      - reference/commands.md
      - reference/api.md
  - benchmarks.md
