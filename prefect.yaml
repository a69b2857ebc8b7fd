# Deploys the flows in flows/ to a work pool, on your own Prefect server or on Prefect Cloud:
#
#   prefect work-pool create headrace --type process
#   prefect deploy --all
#   prefect worker start --pool headrace
#
# On one machine, `headrace serve` does all this from config_tables/schedules.csv.

# A worker runs the flows in this folder. For one on another machine, add a `pull` section with
# prefect.deployments.steps.git_clone. Secrets belong in the worker's environment or in .env.

deployments:
  - name: nightly
    entrypoint: flows/pipeline.py:warehouse
    work_pool:
      name: headrace
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC

  - name: on-demand
    entrypoint: flows/pipeline.py:staging
    work_pool:
      name: headrace
