// The lighting pass: a diffuse and a GGX lobe, under the environment and up to three lamps.

uniform sampler2D depth;
uniform usampler2D surface, occlusion;
uniform vec4 rays;
uniform vec4 sampling;

// Octahedral maps, one under the other: reflections from smooth to rough, and last the diffuse light.
uniform sampler2D environment;
// The radiance that a stored 1 stands for; and 1 in the pass that adds the environment and emission, else 0.
uniform vec4 ambient;
// For each lamp: its position and radius; its intensity; and the axis of an area, or else (0, 0, 0, 1).
uniform vec4 lamps[9];

// For shading a face of the probe itself.
uniform vec4 probe_from_face[3];

out vec4 light;

const float MAP_PX = 32.0;
const float MAPS = 5.0;

vec3 environment_light(vec3 direction, float map) {
#ifdef IN_PROBE
    direction = TRANSFORM(probe_from_face, 0, direction);
#endif
    vec2 texel = (to_octahedral(direction) * 0.5 + 0.5) * (MAP_PX - 1.0) + 0.5;
    vec3 root = texture(environment, vec2(texel.x, texel.y + map * MAP_PX) / vec2(MAP_PX, MAPS * MAP_PX)).rgb;
    return root * root * ambient.x;
}

float fifth_power(float x) {
    return x * x * (x * x) * x;
}

vec3 lamp_light(int first, vec3 p, vec3 n, vec3 v, vec3 diffuse, vec3 f0, float f90, float roughness) {
    vec3 to_lamp = lamps[first].xyz - p;
    float radius_m = lamps[first].w;
    float distance2 = dot(to_lamp, to_lamp);
    float nearness = inversesqrt(distance2);
    vec3 l = to_lamp * nearness;
    float n_l = max(dot(n, l), 0.0);
    float aim = max(dot(vec4(-l, 1.0), lamps[first + 2]), 0.0);
    vec3 irradiance = lamps[first + 1].rgb * (aim * n_l / (distance2 + radius_m * radius_m));

    // A large lamp spreads its highlight as more roughness would.
    float spread = 0.4 * radius_m * nearness;
    float alpha2 = min(roughness * roughness * roughness * roughness + spread * spread + 1e-5, 1.0);
    vec3 h = normalize(l + v);
    float n_h = dot(n, h), n_v = dot(n, v);
    float peak = n_h * n_h * (alpha2 - 1.0) + 1.0;
    float masking = 2.0 * mix(2.0 * n_l * n_v, n_l + n_v, sqrt(alpha2)) + 1e-4;
    vec3 fresnel = mix(f0, vec3(f90), fifth_power(1.0 - dot(v, h)));
    return irradiance * (diffuse + fresnel * (alpha2 / (peak * peak * masking))) * (1.0 / PI);
}

void main() {
    ivec2 pixel = ivec2(gl_FragCoord.xy);
    vec3 p = point_at(pixel, texelFetch(depth, pixel, 0).r, rays);
    uvec4 stored = texelFetch(surface, pixel, 0);
    vec4 first = unpack_bytes(stored.x), third = unpack_bytes(stored.z);
    vec3 albedo = first.rgb * first.rgb;
    float metallic = first.a, roughness = third.a;
    vec3 emission = third.rgb * uintBitsToFloat(stored.w & ~255u);
    float specular = unpack_bytes(stored.w).x;
    vec3 n = unpack_normal(stored.y);

#ifdef IN_VIEW
    vec4 shares = average_on_plane(occlusion, ivec2(gl_FragCoord.xy / sampling.x), 2, sampling.x, p, n, rays);
#else
    vec4 shares = vec4(1.0);
#endif
    vec3 v = -normalize(p);
    n = normalize(n + v * max(0.02 - dot(n, v), 0.0));  // near an outline, a smooth normal may point away
    float n_v = dot(n, v);

    vec3 f0 = mix(vec3(0.08 * specular), albedo, metallic);
    float f90 = min(25.0 * (f0.r + f0.g + f0.b), 1.0);
    // Over the whole lobe: a rough surface has less of a grazing reflection, and loses some light.
    vec3 reflectance = mix(f0, max(f0, f90 * (1.0 - roughness)), fifth_power(1.0 - n_v));
    reflectance *= 1.0 - 0.55 * roughness * roughness * roughness;
    vec3 diffuse = albedo * (1.0 - metallic) * (1.0 - reflectance);

    // What occludes the environment sends some light itself, the more the brighter the surfaces are.
    vec3 unoccluded = mix(vec3(shares.w), vec3(1.0), 0.15 + 0.4 * albedo);
    vec3 mirrored = mix(reflect(-v, n), n, roughness * roughness);
    vec3 sum = diffuse * environment_light(n, MAPS - 1.0)
        + reflectance * environment_light(mirrored, min(floor(roughness * (MAPS - 1.0) + 0.5), MAPS - 1.0));
    sum = ambient.y * (sum * unoccluded + emission);
#if LAMPS > 0
    sum += shares.x * lamp_light(0, p, n, v, diffuse, f0, f90, roughness);
#endif
#if LAMPS > 1
    sum += shares.y * lamp_light(3, p, n, v, diffuse, f0, f90, roughness);
#endif
#if LAMPS > 2
    sum += shares.z * lamp_light(6, p, n, v, diffuse, f0, f90, roughness);
#endif
    light = vec4(sum, 1.0);
}
