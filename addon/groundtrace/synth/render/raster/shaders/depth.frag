// Depth alone, for a shadow map; or with the identity, for labels.

#ifdef IDENTITY
uniform vec4 object;
out uint identity;
#endif

void main() {
#ifdef SHADER_DEPTH
    gl_FragDepth = NEAR_M * gl_FragCoord.w;
#endif
#ifdef IDENTITY
    identity = uint(object.x);
#endif
}
