with

runs as (
    {{ all_rows(source('ctl', 'runs')) }}
),

attempts as (
    {{ all_rows(source('ctl', 'loads')) }}
),

totals as (
    select
        run_id,
        count(distinct load_name) as loads,
        sum(case when status = 'failed' then 1 else 0 end) as failed_attempts,
        sum(rows_written) as rows_written
    from attempts
    group by run_id
)

select
    runs.run_id,
    runs.project,
    runs.command,
    runs.status,
    runs.started_at,
    runs.finished_at,
    coalesce(totals.loads, 0) as loads,
    coalesce(totals.failed_attempts, 0) as failed_attempts,
    coalesce(totals.rows_written, 0) as rows_written,
    runs.error
from runs
left join totals on runs.run_id = totals.run_id
