-- Written by headrace, which keeps it up to date until you edit it (559abf32).
{{ config(materialized='incremental') }}

with

cleaned as (
    {{ new_rows(ref('det_item')) }}
)

select * from cleaned
