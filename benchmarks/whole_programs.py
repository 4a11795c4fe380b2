"""Whole programs in plain NumPy, written as their users write them, with no compiler in mind.

`PROGRAMS` maps a name to `(function, make_arguments)`. `make_arguments(rng, scale=1.0)` draws the sizes and returns
the arguments. `scale` multiplies the sides of the arrays. Many of the functions write to their arguments.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def draw_side(rng, low, high, scale):
    return max(8, int(rng.integers(low, high) * scale))


def smooth_field(rng, height, width):
    """Random hills, with values between -1 and 1."""
    y, x = np.linspace(0, 1, height)[:, None], np.linspace(0, 1, width)
    waves = rng.uniform(2, 18, (4, 4))
    return sum(np.sin(ky * y + py) * np.cos(kx * x + px) for ky, py, kx, px in waves) / len(waves)


def ricker(t, frequency):
    arg = (math.pi * (frequency * t - 1.0)) ** 2
    return (1.0 - 2.0 * arg) * math.exp(-arg)


def wave_2d(velocity, source, receiver_rows, receiver_cols, frequency, dt, dx, steps):
    """A seismic shot. Returns the last wave field, and what the receivers recorded."""
    courant2 = (velocity[1:-1, 1:-1] * dt / dx) ** 2
    u_prev = np.zeros(velocity.shape, dtype=np.float32)
    u = np.zeros_like(u_prev)
    u_next = np.zeros_like(u_prev)
    traces = np.empty((steps, len(receiver_rows)), dtype=np.float32)
    for n in range(steps):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u_next[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - u_prev[1:-1, 1:-1] + courant2 * laplacian
        u_next[source] += ricker(n * dt, frequency)
        traces[n] = u_next[receiver_rows, receiver_cols]
        u_prev, u, u_next = u, u_next, u_prev
    return u, traces


def wave_2d_arguments(rng, scale=1.0):
    nz, nx = draw_side(rng, 280, 420, scale), draw_side(rng, 380, 560, scale)
    velocity = (2400 + 600 * smooth_field(rng, nz, nx)).astype(np.float32)
    cols = np.arange(2, nx - 2, 3)
    rows = np.full(len(cols), nz // 8 + 1)
    return velocity, (nz // 4, nx // 2), rows, cols, 20.0, 0.001, 5.0, int(rng.integers(200, 350))


def heat_2d(u, alpha, dt, dx, dy, steps):
    """A plate with a hot top edge, a cold bottom edge and insulated sides."""
    for _ in range(steps):
        uxx = (u[1:-1, 2:] - 2 * u[1:-1, 1:-1] + u[1:-1, :-2]) / dx**2
        uyy = (u[2:, 1:-1] - 2 * u[1:-1, 1:-1] + u[:-2, 1:-1]) / dy**2
        u[1:-1, 1:-1] += alpha * dt * (uxx + uyy)
        u[:, 0] = u[:, 1]
        u[:, -1] = u[:, -2]
        u[0, :] = 100.0
        u[-1, :] = 0.0
    return u


def heat_2d_arguments(rng, scale=1.0):
    u = rng.uniform(10, 60, (draw_side(rng, 280, 450, scale), draw_side(rng, 280, 450, scale)))
    return u, 1.1e-4, 0.2, 0.01, 0.012, int(rng.integers(90, 180))


def heat_3d(temperature, power, alpha, dt, dx, steps):
    """A block that is heated from within, with its faces held. Returns the mean temperature after each step."""
    r = alpha * dt / dx**2
    inner = temperature[1:-1, 1:-1, 1:-1]
    change = np.empty_like(inner)
    history = np.zeros(steps)
    for n in range(steps):
        np.add(temperature[2:, 1:-1, 1:-1], temperature[:-2, 1:-1, 1:-1], out=change)
        change += temperature[1:-1, 2:, 1:-1] + temperature[1:-1, :-2, 1:-1]
        change += temperature[1:-1, 1:-1, 2:] + temperature[1:-1, 1:-1, :-2]
        change -= 6 * inner
        change *= r
        inner += change + dt * power[1:-1, 1:-1, 1:-1]
        history[n] = temperature.mean()
    return history


def heat_3d_arguments(rng, scale=1.0):
    shape = tuple(draw_side(rng, 52, 80, scale) for _ in range(3))
    return rng.uniform(280, 320, shape), rng.uniform(0, 2, shape), 9.7e-5, 0.15, 0.01, int(rng.integers(50, 80))


def pressure_source(u, v, rho, dt, dx, dy):
    dudx = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx)
    dudy = (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * dy)
    dvdx = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * dx)
    dvdy = (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dy)
    b = np.zeros_like(u)
    b[1:-1, 1:-1] = rho * ((dudx + dvdy) / dt - dudx**2 - 2 * dudy * dvdx - dvdy**2)
    return b


def relax_pressure(p, b, dx, dy, iterations):
    for _ in range(iterations):
        pn = p.copy()
        p[1:-1, 1:-1] = (
            (pn[1:-1, 2:] + pn[1:-1, :-2]) * dy**2
            + (pn[2:, 1:-1] + pn[:-2, 1:-1]) * dx**2
            - b[1:-1, 1:-1] * dx**2 * dy**2
        ) / (2 * (dx**2 + dy**2))
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0


def transport(f, u, v, nu, dx, dy):
    """Diffusion less advection of `f`, on the inner cells."""
    centre = f[1:-1, 1:-1]
    advection = u[1:-1, 1:-1] * (centre - f[1:-1, :-2]) / dx + v[1:-1, 1:-1] * (centre - f[:-2, 1:-1]) / dy
    diffusion = (f[1:-1, 2:] - 2 * centre + f[1:-1, :-2]) / dx**2 + (f[2:, 1:-1] - 2 * centre + f[:-2, 1:-1]) / dy**2
    return nu * diffusion - advection


def cavity_flow(u, v, p, rho, nu, dt, dx, dy, steps, pressure_iterations):
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        relax_pressure(p, pressure_source(u, v, rho, dt, dx, dy), dx, dy, pressure_iterations)
        u[1:-1, 1:-1] += dt * (transport(un, un, vn, nu, dx, dy) - (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * rho * dx))
        v[1:-1, 1:-1] += dt * (transport(vn, un, vn, nu, dx, dy) - (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * rho * dy))
        u[0, :] = u[:, 0] = u[:, -1] = 0
        u[-1, :] = 1  # The lid.
        v[0, :] = v[-1, :] = v[:, 0] = v[:, -1] = 0
    return u, v, p


def cavity_flow_arguments(rng, scale=1.0):
    ny, nx = draw_side(rng, 90, 150, scale), draw_side(rng, 90, 150, scale)
    dx, dy, nu = 2 / (nx - 1), 2 / (ny - 1), 0.1
    dt = 0.1 * min(dx, dy) ** 2 / nu
    u, v, p = (np.zeros((ny, nx)) for _ in range(3))
    return u, v, p, 1.0, nu, dt, dx, dy, int(rng.integers(50, 90)), int(rng.integers(20, 40))


CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])


def equilibrium(rho, ux, uy):
    speed2 = ux**2 + uy**2
    feq = np.empty((9, *rho.shape))
    for i in range(9):
        cu = CX[i] * ux + CY[i] * uy
        feq[i] = WEIGHTS[i] * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * speed2)
    return feq


def lattice_boltzmann(f, obstacle, omega, steps):
    """D2Q9 flow past a cylinder in a periodic box. Returns the speed, which is zero in the obstacle."""
    for _ in range(steps):
        rho = f.sum(axis=0)
        ux = (f * CX[:, None, None]).sum(axis=0) / rho
        uy = (f * CY[:, None, None]).sum(axis=0) / rho
        collided = f - omega * (f - equilibrium(rho, ux, uy))
        for i in range(9):
            collided[i][obstacle] = f[OPPOSITE[i]][obstacle]
        for i in range(9):
            f[i] = np.roll(collided[i], (CY[i], CX[i]), axis=(0, 1))
    speed = np.sqrt(ux**2 + uy**2)
    speed[obstacle] = 0
    return speed


def lattice_boltzmann_arguments(rng, scale=1.0):
    ny, nx = draw_side(rng, 70, 110, scale), draw_side(rng, 220, 340, scale)
    y, x = np.ogrid[:ny, :nx]
    obstacle = (x - nx / 4) ** 2 + (y - ny / 2) ** 2 < (ny / 7) ** 2
    f = equilibrium(np.ones((ny, nx)), 0.06 + 0.005 * smooth_field(rng, ny, nx), np.zeros((ny, nx)))
    return f, obstacle, float(rng.uniform(1.2, 1.6)), int(rng.integers(50, 90))


def periodic_laplacian(z):
    return np.roll(z, 1, axis=0) + np.roll(z, -1, axis=0) + np.roll(z, 1, axis=1) + np.roll(z, -1, axis=1) - 4 * z


def gray_scott(u, v, du, dv, feed, kill, dt, steps):
    for _ in range(steps):
        reaction = u * v * v
        u += dt * (du * periodic_laplacian(u) - reaction + feed * (1 - u))
        v += dt * (dv * periodic_laplacian(v) + reaction - (feed + kill) * v)
    return u, v


def gray_scott_arguments(rng, scale=1.0):
    shape = draw_side(rng, 170, 280, scale), draw_side(rng, 170, 280, scale)
    seeded = smooth_field(rng, *shape) > 0.15
    u = np.where(seeded, 0.5, 0.98) + 0.02 * rng.random(shape)
    v = np.where(seeded, 0.25, 0.0) + 0.02 * rng.random(shape)
    return u, v, 0.16, 0.08, 0.035, 0.06, 1.0, int(rng.integers(150, 300))


def shallow_water(eta, depth, g, drag, dt, dx, steps):
    """Waves in a closed basin, on a staggered grid. Returns the velocities and the highest level of each cell."""
    ny, nx = eta.shape
    u, v = np.zeros((ny, nx + 1)), np.zeros((ny + 1, nx))
    flux_x, flux_y = np.zeros_like(u), np.zeros_like(v)
    highest = eta.copy()
    for _ in range(steps):
        u[:, 1:-1] -= dt * (g * np.diff(eta, axis=1) / dx + drag * u[:, 1:-1])
        v[1:-1, :] -= dt * (g * np.diff(eta, axis=0) / dx + drag * v[1:-1, :])
        h = depth + eta
        flux_x[:, 1:-1] = u[:, 1:-1] * np.where(u[:, 1:-1] > 0, h[:, :-1], h[:, 1:])
        flux_y[1:-1, :] = v[1:-1, :] * np.where(v[1:-1, :] > 0, h[:-1, :], h[1:, :])
        eta -= dt / dx * (np.diff(flux_x, axis=1) + np.diff(flux_y, axis=0))
        np.maximum(highest, eta, out=highest)
    return u, v, highest


def shallow_water_arguments(rng, scale=1.0):
    shape = draw_side(rng, 170, 280, scale), draw_side(rng, 200, 320, scale)
    eta, depth = smooth_field(rng, *shape), 80 + 40 * smooth_field(rng, *shape)
    return eta, depth, 9.81, 1e-4, 6.0, 500.0, int(rng.integers(100, 200))


def burgers_rate(u, nu, dx):
    """Rusanov's flux with viscosity, on a periodic line."""
    padded = np.concatenate([u[-1:], u, u[:1]])
    left, right = padded[:-1], padded[1:]
    speed = np.maximum(np.abs(left), np.abs(right))
    flux = 0.25 * (left**2 + right**2) - (0.5 * speed + nu / dx) * (right - left)
    return -(flux[1:] - flux[:-1]) / dx


def burgers_1d(u0, nu, dt, dx, steps):
    u = u0.copy()
    for _ in range(steps):
        midpoint = u + 0.5 * dt * burgers_rate(u, nu, dx)
        u += dt * burgers_rate(midpoint, nu, dx)
    return u


def burgers_1d_arguments(rng, scale=1.0):
    n = draw_side(rng, 15_000, 35_000, scale)
    x, dx = np.linspace(0, 2 * np.pi, n, endpoint=False), 2 * np.pi / n
    u0 = 0.4 + np.sin(x) + 0.3 * np.sin(int(rng.integers(20, 60)) * x)
    return u0, 0.3 * dx, 0.25 * dx, dx, int(rng.integers(300, 500))


def filter_3x3(image, kernel):
    height, width = image.shape
    padded = np.pad(image, 1, mode="reflect")
    out = np.zeros_like(image)
    for i in range(3):
        for j in range(3):
            if kernel[i][j]:
                out += kernel[i][j] * padded[i : i + height, j : j + width]
    return out


GREEN_KERNEL = ((0, 0.25, 0), (0.25, 1, 0.25), (0, 0.25, 0))
RED_BLUE_KERNEL = ((0.25, 0.5, 0.25), (0.5, 1, 0.5), (0.25, 0.5, 0.25))


def demosaic(raw, black, white, red_gain, blue_gain):
    """Bilinear interpolation of an RGGB mosaic, with white balance."""
    linear = (raw.astype(np.float32) - black) / (white - black)
    red, green, blue = np.zeros_like(linear), np.zeros_like(linear), np.zeros_like(linear)
    red[0::2, 0::2] = linear[0::2, 0::2] * red_gain
    green[0::2, 1::2] = linear[0::2, 1::2]
    green[1::2, 0::2] = linear[1::2, 0::2]
    blue[1::2, 1::2] = linear[1::2, 1::2] * blue_gain
    rgb = np.empty((*raw.shape, 3), dtype=np.float32)
    rgb[..., 0] = filter_3x3(red, RED_BLUE_KERNEL)
    rgb[..., 1] = filter_3x3(green, GREEN_KERNEL)
    rgb[..., 2] = filter_3x3(blue, RED_BLUE_KERNEL)
    return np.clip(rgb, 0, 1, out=rgb)


def demosaic_arguments(rng, scale=1.0):
    shape = 2 * draw_side(rng, 650, 950, scale), 2 * draw_side(rng, 900, 1300, scale)
    return rng.integers(200, 4096, shape, dtype=np.uint16), 256.0, 4095.0, 1.9, 1.5


def warp(image, angle, distortion, fill):
    """Rotates a colour image about its centre and corrects the lens, with bilinear sampling."""
    height, width = image.shape[:2]
    cy, cx = (height - 1) / 2, (width - 1) / 2
    y, x = np.meshgrid(np.arange(height) - cy, np.arange(width) - cx, indexing="ij")
    stretch = 1 + distortion * (x**2 + y**2) / (cx**2 + cy**2)
    xs = cx + stretch * (math.cos(angle) * x - math.sin(angle) * y)
    ys = cy + stretch * (math.sin(angle) * x + math.cos(angle) * y)
    x0 = np.clip(np.floor(xs).astype(int), 0, width - 2)
    y0 = np.clip(np.floor(ys).astype(int), 0, height - 2)
    wx = (xs - x0).astype(np.float32)[..., None]
    wy = (ys - y0).astype(np.float32)[..., None]
    top = image[y0, x0] * (1 - wx) + image[y0, x0 + 1] * wx
    bottom = image[y0 + 1, x0] * (1 - wx) + image[y0 + 1, x0 + 1] * wx
    out = top * (1 - wy) + bottom * wy
    out[(xs < 0) | (xs > width - 1) | (ys < 0) | (ys > height - 1)] = fill
    return out


def warp_arguments(rng, scale=1.0):
    image = rng.random((draw_side(rng, 650, 950, scale), draw_side(rng, 850, 1300, scale), 3), dtype=np.float32)
    return image, float(rng.uniform(0.1, 0.5)), float(rng.uniform(0.05, 0.2)), 0.5


def tone_map(image, key, gamma, saturation):
    """Reinhard's curve on a 12-bit image, exposed by its log-average luminance and applied through a table."""
    luminance = 0.2126 * image[..., 0] + 0.7152 * image[..., 1] + 0.0722 * image[..., 2]
    exposure = key / np.exp(np.mean(np.log(luminance + 1)))
    levels = np.arange(4096) * exposure
    table = ((levels / (1 + levels)) ** (1 / gamma)).astype(np.float32)
    out = table[image]
    grey = out.mean(axis=2, keepdims=True)
    out -= grey
    out *= saturation
    out += grey
    out[out < 0] = 0
    out[out > 1] = 1
    return out


def tone_map_arguments(rng, scale=1.0):
    shape = draw_side(rng, 900, 1400, scale), draw_side(rng, 1300, 1900, scale)
    brightness = np.exp(2 * smooth_field(rng, *shape))[..., None]
    image = np.minimum(brightness * rng.uniform(100, 1200, (*shape, 3)), 4095).astype(np.uint16)
    return image, 0.36, 2.2, 1.25


def rolling_statistics(readings, window, limit):
    """Trailing means and deviations of sensors with gaps. Fills the gaps in place, and counts each one's outliers."""
    windows = sliding_window_view(readings, window, axis=1)
    mean, std = np.full(readings.shape, np.nan), np.full(readings.shape, np.nan)
    mean[:, window - 1 :] = np.nanmean(windows, axis=-1)
    std[:, window - 1 :] = np.nanstd(windows, axis=-1, ddof=1)
    outliers = (np.abs(readings - mean) > limit * std).sum(axis=1)
    gaps = np.isnan(readings)
    readings[gaps] = mean[gaps]
    return mean, std, outliers


def rolling_statistics_arguments(rng, scale=1.0):
    shape = draw_side(rng, 25, 45, scale), max(64, draw_side(rng, 6000, 10_000, scale))
    readings = 20 + 0.1 * rng.normal(size=shape).cumsum(axis=1) + rng.normal(size=shape)
    gaps = rng.random(shape) < 0.08
    gaps[:, ::8] = False  # Every window has at least two readings.
    readings[gaps] = np.nan
    return readings, int(rng.integers(20, 40)), 2.5


def adaptive_threshold(page, radius, percent):
    """Bradley's method: a pixel is ink if it is darker by `percent` than the mean of the box around it."""
    height, width = page.shape
    integral = np.zeros((height + 1, width + 1), dtype=np.int64)
    integral[1:, 1:] = page.cumsum(axis=0, dtype=np.int64).cumsum(axis=1)
    rows, cols = np.arange(height)[:, None], np.arange(width)
    top, bottom = np.maximum(rows - radius, 0), np.minimum(rows + radius + 1, height)
    left, right = np.maximum(cols - radius, 0), np.minimum(cols + radius + 1, width)
    total = integral[bottom, right] - integral[top, right] - integral[bottom, left] + integral[top, left]
    area = (bottom - top) * (right - left)
    out = np.full(page.shape, 255, dtype=np.uint8)
    out[page * area * 100 < total * (100 - percent)] = 0
    return out


def adaptive_threshold_arguments(rng, scale=1.0):
    shape = draw_side(rng, 1500, 2300, scale), draw_side(rng, 1100, 1700, scale)
    paper = 170 + 60 * smooth_field(rng, *shape) + rng.uniform(-12, 12, shape)
    page = np.where(rng.random(shape) < 0.1, 0.4 * paper, paper).astype(np.uint8)
    return page, int(rng.integers(9, 30)), 15


def k_means(points, centres, iterations):
    """Lloyd's steps, which move `centres` in place. Returns the last labels and their inertia."""
    for _ in range(iterations):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        members = (labels[:, None] == np.arange(len(centres))).astype(points.dtype)
        counts = members.sum(axis=0)[:, None]
        centres[:] = np.where(counts > 0, members.T @ points / np.maximum(counts, 1), centres)
    return labels, distances.min(axis=1).sum()


def k_means_arguments(rng, scale=1.0):
    n, k, features = max(32, draw_side(rng, 3000, 6000, scale)), int(rng.integers(7, 14)), int(rng.integers(3, 10))
    points = rng.normal(0, 2, (k, features))[rng.integers(k, size=n)] + rng.normal(size=(n, features))
    return points, points[:k].copy(), int(rng.integers(50, 70))


def accelerations(position, mass, softening):
    offset = position[None, :, :] - position[:, None, :]
    inverse_cube = (np.sum(offset**2, axis=2) + softening**2) ** -1.5
    np.fill_diagonal(inverse_cube, 0)
    return np.sum(offset * (mass * inverse_cube)[:, :, None], axis=1)


def n_body(position, velocity, mass, softening, dt, steps):
    """Leapfrog steps in place. Returns the kinetic energy after each."""
    energy = np.zeros(steps)
    acceleration = accelerations(position, mass, softening)
    for n in range(steps):
        velocity += 0.5 * dt * acceleration
        position += dt * velocity
        acceleration = accelerations(position, mass, softening)
        velocity += 0.5 * dt * acceleration
        energy[n] = 0.5 * np.sum(mass[:, None] * velocity**2)
    return energy


def n_body_arguments(rng, scale=1.0):
    n = draw_side(rng, 170, 280, scale)
    position, velocity = rng.normal(size=(n, 3)), rng.normal(0, 0.3, (n, 3))
    return position, velocity, rng.uniform(0.5, 1.5, n) / n, 0.1, 0.01, int(rng.integers(50, 80))


# Water, cliff, snow, forest and grass.
PALETTE = np.array([[0.2, 0.4, 0.8], [0.5, 0.45, 0.4], [1.0, 1.0, 1.0], [0.1, 0.4, 0.15], [0.5, 0.7, 0.3]])


def hillshade(elevation, cell, azimuth, altitude, snow_line):
    """A shaded relief map, and the kind of ground in each cell. The sun's angles are in degrees."""
    dzdy, dzdx = np.gradient(elevation, cell)
    slope = np.arctan(np.hypot(dzdx, dzdy))
    aspect = np.arctan2(dzdy, -dzdx)
    zenith, sun = math.radians(90 - altitude), math.radians(450 - azimuth)
    shade = math.cos(zenith) * np.cos(slope) + math.sin(zenith) * np.sin(slope) * np.cos(sun - aspect)
    shade = np.clip(shade, 0, 1)
    degrees = np.degrees(slope)
    ground = np.select([elevation < 0, degrees > 35, elevation > snow_line, degrees > 12], [0, 1, 2, 3], default=4)
    shade[ground == 0] = 1
    return PALETTE[ground] * (0.3 + 0.7 * shade[..., None]), ground


def hillshade_arguments(rng, scale=1.0):
    shape = draw_side(rng, 850, 1350, scale), draw_side(rng, 850, 1350, scale)
    elevation = 700 + 2400 * smooth_field(rng, *shape) + rng.normal(0, 1.5, shape)
    return elevation, 15_000 / shape[1], 315.0, 45.0, 1400.0


PROGRAMS = {
    "wave 2-D": (wave_2d, wave_2d_arguments),
    "heat 2-D": (heat_2d, heat_2d_arguments),
    "heat 3-D": (heat_3d, heat_3d_arguments),
    "cavity flow": (cavity_flow, cavity_flow_arguments),
    "lattice Boltzmann": (lattice_boltzmann, lattice_boltzmann_arguments),
    "Gray-Scott": (gray_scott, gray_scott_arguments),
    "shallow water": (shallow_water, shallow_water_arguments),
    "Burgers 1-D": (burgers_1d, burgers_1d_arguments),
    "demosaic": (demosaic, demosaic_arguments),
    "bilinear warp": (warp, warp_arguments),
    "tone map": (tone_map, tone_map_arguments),
    "rolling statistics": (rolling_statistics, rolling_statistics_arguments),
    "adaptive threshold": (adaptive_threshold, adaptive_threshold_arguments),
    "k-means": (k_means, k_means_arguments),
    "n-body": (n_body, n_body_arguments),
    "hillshade": (hillshade, hillshade_arguments),
}
