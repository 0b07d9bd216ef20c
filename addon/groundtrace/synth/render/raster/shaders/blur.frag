// Averages the noise of occlusion.frag away, without crossing from one surface to another.

uniform usampler2D surface, noisy;
uniform vec4 rays;
uniform vec4 sampling;

out uvec2 occlusion;

void main() {
    ivec2 cell = ivec2(gl_FragCoord.xy);
    ivec2 pixel = cell * int(sampling.x);
    uint z_bits = texelFetch(noisy, cell, 0).y;
    vec3 p = vec3(vec2(pixel) * rays.xy + rays.zw, 1.0) * uintBitsToFloat(z_bits);
    vec3 n = unpack_normal(texelFetch(surface, pixel, 0).y);
    occlusion = uvec2(pack_bytes(average_on_plane(noisy, cell - 1, 4, sampling.x, p, n, rays)), z_bits);
}
