{{ config(materialized='incremental') }}

with

cleaned as (
    {{ new_rows(ref('det_covid')) }}
)

select * from cleaned
