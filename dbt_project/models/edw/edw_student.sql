{{ config(materialized='incremental') }}

with

cleaned as (
    {{ new_rows(ref('det_student')) }}
)

select * from cleaned
