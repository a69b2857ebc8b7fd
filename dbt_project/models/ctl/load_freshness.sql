with

attempts as (
    {{ all_rows(source('ctl', 'loads')) }}
),

latest as (
    select
        load_name,
        max(case when status = 'succeeded' then started_at end) as last_succeeded_at,
        max(case when status = 'failed' then started_at end) as last_failed_at,
        max(case when rows_written + rows_removed > 0 then started_at end) as last_changed_at
    from attempts
    group by load_name
)

select
    load_name,
    last_succeeded_at,
    last_failed_at,
    last_changed_at,
    {{ minutes_since('last_succeeded_at') }} as minutes_since_success
from latest
