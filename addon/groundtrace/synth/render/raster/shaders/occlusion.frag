// For every STEPth pixel: the share of the ambient light that reaches it, and of up to three lamps.
// Each pixel of a 4x4 block takes other samples, which blur.frag averages.

uniform sampler2D depth;
uniform usampler2D surface;
uniform vec4 rays;
uniform vec4 sampling;  // the step, and the radius of ambient occlusion, in pixels

uniform sampler2D shadow_map_0, shadow_map_1, shadow_map_2;
// For each lamp: three rows that lead into its frame; its shadow map's `rays`; and its radius, the deepest
// that a shadow is searched for, and the map's side.
uniform vec4 shadows[15];

out uvec2 occlusion;

const int SAMPLES = 6;
const mat2 GOLDEN_TURN = mat2(-0.7373689, 0.6754903, -0.6754903, -0.7373689);

// Screen-space ambient occlusion: the surfaces nearby that rise above the tangent plane.
float ambient_share(ivec2 pixel, vec3 p, vec3 n, vec2 heading, float jitter) {
    ivec2 last = textureSize(depth, 0) - 1;
    float reach_m = 1.5 * sampling.y * rays.x * p.z;
    float occluded = 0.0;
    for (int k = 0; k < SAMPLES; k++) {
        float along = (float(k) + jitter) / float(SAMPLES);
        ivec2 other = clamp(pixel + ivec2(heading * (2.0 + sampling.y * along * along)), ivec2(0), last);
        vec3 offset = point_at(other, texelFetch(depth, other, 0).r, rays) - p;
        float distance2 = dot(offset, offset) + 1e-20;
        float rise = dot(n, offset) * inversesqrt(distance2);
        occluded += max(rise - 0.1, 0.0) * max(1.0 - distance2 / (reach_m * reach_m), 0.0);
        heading = GOLDEN_TURN * heading;
    }
    return 1.0 - 3.5 * occluded / float(SAMPLES);
}

// Of samples within `radius_px` in the shadow map: how many hide the lamp, and the sum of their depths.
vec2 blockers(sampler2D map, vec4 map_rays, int side, vec3 p, vec3 n, float radius_px, vec2 heading, float jitter) {
    vec2 centre = (p.xy / p.z - map_rays.zw) / map_rays.xy + 0.5;
    vec2 found = vec2(0.0);
    for (int k = 0; k < SAMPLES; k++) {
        vec2 place = centre + heading * radius_px * sqrt((float(k) + jitter) / float(SAMPLES));
        ivec2 texel = clamp(ivec2(place), 0, side - 1);
        vec3 offset = point_at(texel, texelFetch(map, texel, 0).r, map_rays) - p;
        found += dot(n, offset) > 0.0 && offset.z < 0.0 ? vec2(1.0, -offset.z) : vec2(0.0);
        heading = GOLDEN_TURN * heading;
    }
    return found;
}

// Percentage-closer soft shadows: the farther a blocker is from the point, the wider its penumbra.
float lamp_share(sampler2D map, int first, vec3 point, vec3 normal, vec2 heading, float jitter) {
    vec3 p = TRANSFORM(shadows, first, point);
    vec3 n = normal * mat3(shadows[first].xyz, shadows[first + 1].xyz, shadows[first + 2].xyz);
    vec4 map_rays = shadows[first + 3];
    float radius_m = shadows[first + 4].x, search_m = min(shadows[first + 4].y, 0.5 * p.z);
    float side = shadows[first + 4].z;
    vec2 place = (p.xy / p.z - map_rays.zw) / map_rays.xy;
    bool is_mapped = p.z > 0.0 && min(place.x, place.y) > 0.0 && max(place.x, place.y) < side;

    float texel_m = max(map_rays.x, map_rays.y) * p.z;
    p += 1.3 * texel_m * n;  // clear of the coarse mesh that cast the shadow
    float px_per_m = radius_m / (p.z * texel_m);
    float search_px = 1.0 + px_per_m * search_m;
    vec2 found = blockers(map, map_rays, int(side), p, n, search_px, heading, jitter * jitter * jitter);
    float gap_m = found.y / max(found.x, 1.0);
    float penumbra_px = min(1.0 + px_per_m * gap_m * p.z / (p.z - gap_m), 3.0 * search_px);
    found = blockers(map, map_rays, int(side), p, n, penumbra_px, -heading, jitter);
    return is_mapped ? 1.0 - found.x / float(SAMPLES) : 1.0;
}

void main() {
    ivec2 cell = ivec2(gl_FragCoord.xy);
    ivec2 pixel = cell * int(sampling.x);
    float stored_depth = texelFetch(depth, pixel, 0).r;
    vec3 p = point_at(pixel, stored_depth, rays);
    vec3 n = unpack_normal(texelFetch(surface, pixel, 0).y);

    int rank = (cell.x & 3) + 4 * (cell.y & 3);
    float angle = float(rank * 7 & 15) * (PI / 8.0);
    vec2 heading = vec2(cos(angle), sin(angle));
    float jitter = (float(rank * 5 + (cell.y & 2) / 2 * 8 & 15) + 0.5) / 16.0;

    vec4 shares = vec4(1.0, 1.0, 1.0, ambient_share(pixel, p, n, heading, jitter));
#if LAMPS > 0
    shares.x = lamp_share(shadow_map_0, 0, p, n, heading, jitter);
#endif
#if LAMPS > 1
    shares.y = lamp_share(shadow_map_1, 5, p, n, heading, jitter);
#endif
#if LAMPS > 2
    shares.z = lamp_share(shadow_map_2, 10, p, n, heading, jitter);
#endif
    occlusion = uvec2(pack_bytes(shares), floatBitsToUint(p.z));
}
