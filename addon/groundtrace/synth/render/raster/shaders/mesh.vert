// Projects a mesh, and passes on what surface.frag needs. With no macro it serves depth.frag.

layout(location = 0) in vec3 position;
layout(location = 1) in vec3 model_normal;
layout(location = 2) in vec3 model_color;
layout(location = 3) in vec2 model_uv;

// Rows 0 to 2 give homogeneous pixels, and rows 3 to 5 the camera's frame. The last is the viewport.
uniform vec4 pose[7];

#ifdef SURFACE
out vec3 normal;
out vec3 color;
#endif
#ifdef UV
out vec2 mesh_uv;
#endif
#ifdef NORMAL_MAP
out vec3 point;
#endif
#ifdef BOX_PROJECTION
uniform vec4 projection[2];  // scale and offset
out vec3 box_point;
out vec3 box_normal;
#endif

void main() {
    gl_Position = clip_position(position, pose[0], pose[1], pose[2], pose[6], NEAR_M);
#ifdef EARLY_DEPTH
    gl_Position.z = NEAR_M;
#endif
#ifdef SURFACE
    normal = model_normal * mat3(pose[3].xyz, pose[4].xyz, pose[5].xyz);
    color = BASE_COLOR;
#ifdef VERTEX_COLORS
    color *= model_color;
#endif
#ifndef COLOR_MAP
    color = varied(color);
#endif
#endif
#ifdef UV
    mesh_uv = model_uv;
#endif
#ifdef NORMAL_MAP
    point = TRANSFORM(pose, 3, position);
#endif
#ifdef BOX_PROJECTION
    box_point = position * projection[0].xyz + projection[1].xyz;
    box_normal = model_normal;
#endif
}
