with

attempts as (
    {{ all_rows(source('ctl', 'loads')) }}
)

select
    load_name,
    cast(started_at as date) as loaded_on,
    sum(rows_read) as rows_read,
    sum(rows_written) as rows_written,
    sum(rows_removed) as rows_removed,
    sum(rows_rejected) as rows_rejected,
    sum(seconds) as seconds
from attempts
group by load_name, cast(started_at as date)
