site_name: Rollcage
use_directory_urls: false # so that the built site also opens from a folder
strict: true
hooks: [scripts/source_links.py]

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
  navigation_depth: 3

extra_css: [site.css]

markdown_extensions:
  - codehilite: { guess_lang: false, noclasses: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial:
      - tutorial.md
  - How-to:
      - how-to/benchmark.md
      - how-to/sound-task.md
      - how-to/train.md
      - how-to/scale-out.md
      - how-to/plugin.md
      - runtime-tutorial.md
  - Reference:
      - Writing tasks:
          - tasks.md
          - data.md
          - tools.md
          - envs.md
          - grading.md
          - judges.md
          - audit.md
          - browser.md
      - Running:
          - running.md
          - experiments.md
          - failures.md
          - replay.md
      - Models and agents:
          - models.md
          - local-model.md
          - gemini.md
          - agents.md
          - gateway.md
      - Sandboxes:
          - sandboxes.md
          - containers.md
          - apptainer.md
          - kubernetes.md
          - cloud.md
          - compose.md
          - kits.md
      - Results:
          - results.md
          - viewer.md
          - run-folder.md
          - events.md
          - otel.md
      - Benchmarks and other frameworks:
          - migrating.md
          - benchmarks.md
          - harbor.md
          - swebench.md
          - inspect.md
          - verifiers.md
          - nemo-gym.md
          - openenv.md
          - hud.md
      - Training:
          - training.md
          - trainers.md
          - scale.md
          - serve.md
      - The project:
          - plugins.md
          - security.md
          - limits.md
          - performance.md
          - architecture.md
          - glossary.md
      - Commands, config and Python:
          - reference/commands.md
          - reference/config.md
          - reference/tasks.md
          - reference/contracts.md
          - reference/testing.md
          - reference/plugins.md
