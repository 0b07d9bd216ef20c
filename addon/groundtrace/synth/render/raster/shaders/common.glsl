// Starts every shader. Positions and directions are in the camera's frame, with OpenCV's axes.

const float PI = 3.14159265;
// Depth buffers hold NEAR_M / z, which has the same relative precision at every distance, and 0 for the sky.
const float NEAR_M = 1e-5;

// Three rows of a matrix, applied to a point.
#define TRANSFORM(rows, first, point) vec3( \
    dot(rows[first], vec4(point, 1.0)), dot(rows[first + 1], vec4(point, 1.0)), dot(rows[first + 2], vec4(point, 1.0)))

uint pack_bytes(vec4 values) {
    ivec4 bytes = ivec4(clamp(values, 0.0, 1.0) * 255.0 + 0.5);
    return uint(bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24);
}

vec4 unpack_bytes(uint word) {
    return vec4(ivec4(word) >> ivec4(0, 8, 16, 24) & 255) * (1.0 / 255.0);
}

// The octahedral map of directions onto the square from -1 to 1.
vec2 to_octahedral(vec3 direction) {
    vec3 d = direction / (abs(direction.x) + abs(direction.y) + abs(direction.z) + 1e-20);
    return d.xy + max(d.z, 0.0) * mix(vec2(1.0), vec2(-1.0), lessThan(d.xy, vec2(0.0)));
}

uint pack_normal(vec3 normal) {
    ivec2 halves = ivec2(to_octahedral(normal) * 32767.0 + 32768.0);
    return uint(halves.x | halves.y << 16);
}

vec3 unpack_normal(uint word) {
    vec2 square = (vec2(ivec2(word) >> ivec2(0, 16) & 65535) - 32767.5) * (1.0 / 32767.0);
    float z = abs(square.x) + abs(square.y) - 1.0;
    return normalize(vec3(square - max(z, 0.0) * sign(square), z));
}

// `rays` holds 1 / fx, 1 / fy, and the x and y of the ray through pixel (0, 0). Shading ignores a skew.
vec3 point_at(ivec2 pixel, float stored_depth, vec4 rays) {
    return vec3(vec2(pixel) * rays.xy + rays.zw, 1.0) * (NEAR_M / max(stored_depth, 1e-15));
}

// The mean of a square of cells in an occlusion buffer. Cells count less the farther they are off the plane at `p`.
vec4 average_on_plane(usampler2D occlusion, ivec2 first, int side, float step, vec3 p, vec3 n, vec4 rays) {
    ivec2 last = textureSize(occlusion, 0) - 1;
    float per_m = 1.0 / (2.0 * step * rays.x * p.z);
    float plane = dot(n, p);
    vec4 sum = vec4(0.0);
    float total = 0.0;
    for (int y = 0; y < side; y++) {
        for (int x = 0; x < side; x++) {
            ivec2 cell = clamp(first + ivec2(x, y), ivec2(0), last);
            uvec2 stored = texelFetch(occlusion, cell, 0).xy;
            vec3 ray = vec3(vec2(cell) * step * rays.xy + rays.zw, 1.0);
            float off_plane = (dot(n, ray) * uintBitsToFloat(stored.y) - plane) * per_m;
            float weight = 1.0 / (1.0 + min(off_plane * off_plane, 1e6));
            sum += weight * unpack_bytes(stored.x);
            total += weight;
        }
    }
    return sum / total;
}

#ifdef SURFACE
uniform vec4 material[6];
#define BASE_COLOR material[0].rgb
#define METALLIC material[0].a
#define TINT material[1].rgb
#define ROUGHNESS material[1].a
#define LIFT material[2].rgb
#define SPECULAR material[2].a
#define EMISSION material[3].rgb
#define GLOW material[3].a
#define HSV_CHANGE material[4].xyz
#define IDENTITY material[5].x

vec3 changed_in_hsv(vec3 rgb, vec3 change) {
    float value = max(rgb.r, max(rgb.g, rgb.b));
    float chroma = value - min(rgb.r, min(rgb.g, rgb.b));
    vec3 sixths = (rgb.gbr - rgb.brg) / (chroma + 1e-10) + vec3(0.0, 2.0, 4.0);
    float hue = (value == rgb.r ? sixths.r : value == rgb.g ? sixths.g : sixths.b) / 6.0 + change.x;
    vec3 pure = clamp(abs(fract(hue + vec3(1.0, 2.0 / 3.0, 1.0 / 3.0)) * 6.0 - 3.0) - 1.0, 0.0, 1.0);
    return change.z * (value - min(chroma * change.y, value) * (1.0 - pure));
}

// Applies what the view changes of a colour. The vertex shader does so unless there is a texture.
vec3 varied(vec3 albedo) {
#ifdef COLOR_ERROR
    albedo = changed_in_hsv(albedo, HSV_CHANGE);
#endif
    return albedo * TINT + LIFT;
}
#endif
