-- Written by headrace, which keeps it up to date until you edit it (8253f0fa).
{{ config(materialized='incremental') }}

with

cleaned as (
    {{ new_rows(ref('det_hr_employee')) }}
)

select * from cleaned
