// The geometry pass: stores each pixel's identity, normal and material, for shade.frag to light.

uniform sampler2D color_map, roughness_map, metallic_map, normal_map, emission_map;

in vec3 normal;
in vec3 color;
#ifdef UV
in vec2 mesh_uv;
#endif
#ifdef NORMAL_MAP
in vec3 point;
#endif
#ifdef BOX_PROJECTION
in vec3 box_point;
in vec3 box_normal;
#endif

layout(location = 0) out uint identity;
layout(location = 1) out uvec4 surface;

// A sharper mipmap than OpenGL's choice, which blurs a floor that is seen at a slant.
const float MIPMAP_BIAS = -0.7;

vec3 look_up(sampler2D map, vec2 uv) {
    return texture(map, vec2(uv.x, -uv.y), MIPMAP_BIAS).rgb;
}

// A cubic that is within 0.002 of the sRGB curve, and much cheaper.
vec3 to_linear(vec3 srgb) {
    return srgb * (srgb * (srgb * 0.305 + 0.6825) + 0.0125);
}

#ifdef NORMAL_MAP
// The tangents follow from how the point and its UV coordinates change from pixel to pixel.
vec3 mapped_normal(vec3 n, vec2 uv) {
    vec3 dp_dx = dFdx(point), dp_dy = dFdy(point);
    vec2 duv_dx = dFdx(uv), duv_dy = dFdy(uv);
    float handedness = sign(duv_dx.x * duv_dy.y - duv_dx.y * duv_dy.x);
    vec3 along_u = handedness * (dp_dx * duv_dy.y - dp_dy * duv_dx.y);
    vec3 along_v = handedness * (dp_dy * duv_dx.x - dp_dx * duv_dy.x);
    vec3 tilt = look_up(normal_map, uv) * 2.0 - 1.0;
    return tilt.x * along_u / (length(along_u) + 1e-30) + tilt.y * along_v / (length(along_v) + 1e-30)
        + tilt.z * normalize(n);
}
#endif

void main() {
#ifdef BOX_PROJECTION
    vec3 facing = abs(box_normal), side = sign(box_normal), p = box_point;
    vec2 box_uv = facing.x > max(facing.y, facing.z) ? vec2(side.x * p.y, p.z)
        : facing.y > facing.z ? vec2(-side.y * p.x, p.z) : vec2(-side.z * p.y, p.x);
#endif
    // Each of the macros that end in _MAP names the UV coordinates of its texture.
#ifdef COLOR_MAP
    vec3 albedo = varied(color * to_linear(look_up(color_map, COLOR_MAP)));
#else
    vec3 albedo = color;
#endif

    float roughness = ROUGHNESS, metallic = METALLIC;
    vec3 emission = EMISSION;
    vec3 n = gl_FrontFacing ? normal : -normal;
#ifdef ROUGHNESS_MAP
    roughness *= look_up(roughness_map, ROUGHNESS_MAP).r;
#endif
#ifdef METALLIC_MAP
    metallic *= look_up(metallic_map, METALLIC_MAP).r;
#endif
#ifdef EMISSION_MAP
    emission *= to_linear(look_up(emission_map, EMISSION_MAP));
#endif
#ifdef NORMAL_MAP
    n = mapped_normal(n, NORMAL_MAP);
#endif
#ifdef EMITS
    emission += GLOW * albedo;
#else
    emission = vec3(0.0);
#endif

    // Roots spend the 8 bits of a colour evenly for the eye. Emission is a colour times a float.
    float brightest = max(emission.r, max(emission.g, emission.b));
    surface = uvec4(
        pack_bytes(vec4(sqrt(max(albedo, 0.0)), metallic)),
        pack_normal(n),
        pack_bytes(vec4(emission / (brightest + 1e-20), roughness)),
        floatBitsToUint(brightest) & ~255u | uint(int(clamp(SPECULAR, 0.0, 1.0) * 255.0))
    );
    identity = uint(int(IDENTITY));
#ifdef SHADER_DEPTH
    gl_FragDepth = NEAR_M * gl_FragCoord.w;
#endif
}
