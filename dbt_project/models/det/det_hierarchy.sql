{{ config(materialized='incremental') }}

with

feeds as (
    {{ new_rows(source('stg', 'hierarchy')) }}
),

media as (
    {{ new_rows(source('stg', 'hierarchy__multi_media')) }}
)

select
    feeds.id as feeds_id,
    feeds.title as feeds_title,
    feeds.description as feeds_description,
    feeds.location as feeds_location,
    feeds.lng as feeds_lng,
    feeds.lat as feeds_lat,
    feeds.user_id as feeds_user_id,
    feeds.name as feeds_name,
    feeds.isdeleted as feeds_isdeleted,
    feeds.profile_picture as feeds_profile_picture,
    feeds.video_url as feeds_video_url,
    feeds.images as feeds_images,
    feeds.mediatype as feeds_mediatype,
    feeds.image_paths as feeds_image_paths,
    feeds.feeds_comment,
    feeds.comment_count as feeds_comment_count,
    feeds.created_at as feeds_created_at,
    feeds.code as feeds_code,
    feeds.msg as feeds_msg,
    feeds.like_dislike_likes as feeds_like_dislike_likes,
    feeds.like_dislike_dislikes as feeds_like_dislike_dislikes,
    feeds.like_dislike_user_action as feeds_like_dislike_user_action,
    media.id as feeds_multi_media_id,
    media.name as feeds_multi_media_name,
    media.description as feeds_multi_media_description,
    media.url as feeds_multi_media_url,
    media.mediatype as feeds_multi_media_mediatype,
    media.like_count as feeds_multi_media_like_count,
    media.place as feeds_multi_media_place,
    media.create_at as feeds_multi_media_create_at,
    feeds.total_feed,
    media._position,
    feeds._row_id,
    feeds._load_id,
    feeds._loaded_at,
    feeds._source
from feeds
-- A feed without media keeps one row.
left join media on feeds._row_id = media._row_id
