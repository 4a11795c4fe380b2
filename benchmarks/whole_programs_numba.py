"""The programs of `whole_programs` as a Numba user writes them: explicit loops, one thread and no fastmath.

`PROGRAMS` maps the same names to functions with the same arguments, results and writes.
"""

import math

import numba
import numpy as np
from whole_programs import CX, CY, OPPOSITE, PALETTE, WEIGHTS

# Python's error model tests every divisor for zero, which keeps loops from being vectorized.
njit = numba.njit(error_model="numpy")
F4 = np.float32


@njit
def copy_into(target, source):
    """For contiguous arrays. Numba's `target[:] = source` is slower, both to compile and to run."""
    flat_target, flat_source = target.reshape(-1), source.reshape(-1)
    for i in range(flat_target.size):
        flat_target[i] = flat_source[i]


@njit
def wave_2d(velocity, source, receiver_rows, receiver_cols, frequency, dt, dx, steps):
    nz, nx = velocity.shape
    courant2 = (velocity * F4(dt) / F4(dx)) ** 2
    u_prev, u = np.zeros((nz, nx), F4), np.zeros((nz, nx), F4)
    traces = np.empty((steps, len(receiver_rows)), F4)
    for n in range(steps):
        for i in range(1, nz - 1):
            for j in range(1, nx - 1):
                laplacian = u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1] - F4(4) * u[i, j]
                u_prev[i, j] = F4(2) * u[i, j] - u_prev[i, j] + courant2[i, j] * laplacian
        u_prev, u = u, u_prev
        arg = (math.pi * (frequency * n * dt - 1.0)) ** 2
        u[source] += F4((1.0 - 2.0 * arg) * math.exp(-arg))
        for k in range(len(receiver_rows)):
            traces[n, k] = u[receiver_rows[k], receiver_cols[k]]
    return u, traces


@njit
def heat_2d(u, alpha, dt, dx, dy, steps):
    ny, nx = u.shape
    rx, ry = alpha * dt / dx**2, alpha * dt / dy**2
    old, new = u, np.empty_like(u)
    for _ in range(steps):
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                centre = old[i, j]
                uxx = old[i, j + 1] - 2 * centre + old[i, j - 1]
                uyy = old[i + 1, j] - 2 * centre + old[i - 1, j]
                new[i, j] = centre + rx * uxx + ry * uyy
            new[i, 0] = new[i, 1]
            new[i, nx - 1] = new[i, nx - 2]
        new[0, :] = 100.0
        new[-1, :] = 0.0
        old, new = new, old
    if steps % 2:
        copy_into(u, old)
    return u


@njit
def heat_3d(temperature, power, alpha, dt, dx, steps):
    nz, ny, nx = temperature.shape
    r = alpha * dt / dx**2
    old, new = temperature, temperature.copy()
    history = np.zeros(steps)
    for n in range(steps):
        for k in range(1, nz - 1):
            for i in range(1, ny - 1):
                for j in range(1, nx - 1):
                    around = old[k + 1, i, j] + old[k - 1, i, j] + old[k, i + 1, j] + old[k, i - 1, j]
                    around += old[k, i, j + 1] + old[k, i, j - 1]
                    new[k, i, j] = old[k, i, j] + r * (around - 6 * old[k, i, j]) + dt * power[k, i, j]
        history[n] = new.mean()
        old, new = new, old
    if steps % 2:
        copy_into(temperature, old)
    return history


@njit
def relax_pressure(p, b, dx, dy, iterations):
    ny, nx = p.shape
    scale = 1 / (2 * (dx**2 + dy**2))
    wx, wy, wb = dy**2 * scale, dx**2 * scale, dx**2 * dy**2 * scale
    old, new = p, np.empty_like(p)
    for _ in range(iterations):
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                new[i, j] = (old[i, j + 1] + old[i, j - 1]) * wx + (old[i + 1, j] + old[i - 1, j]) * wy - b[i, j] * wb
            new[i, 0] = new[i, 1]
            new[i, nx - 1] = new[i, nx - 2]
        for j in range(nx):
            new[0, j] = new[1, j]
            new[ny - 1, j] = 0
        old, new = new, old
    if iterations % 2:
        copy_into(p, old)


@njit
def transport(f, u, v, i, j, nu, dx, dy):
    over_dx, over_dy, centre = 1 / dx, 1 / dy, f[i, j]
    advection = u[i, j] * (centre - f[i, j - 1]) * over_dx + v[i, j] * (centre - f[i - 1, j]) * over_dy
    diffusion = (f[i, j + 1] - 2 * centre + f[i, j - 1]) * over_dx**2
    diffusion += (f[i + 1, j] - 2 * centre + f[i - 1, j]) * over_dy**2
    return nu * diffusion - advection


@njit
def cavity_flow(u, v, p, rho, nu, dt, dx, dy, steps, pressure_iterations):
    ny, nx = u.shape
    b = np.zeros_like(u)
    half_x, half_y = 0.5 / dx, 0.5 / dy
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                dudx, dudy = (u[i, j + 1] - u[i, j - 1]) * half_x, (u[i + 1, j] - u[i - 1, j]) * half_y
                dvdx, dvdy = (v[i, j + 1] - v[i, j - 1]) * half_x, (v[i + 1, j] - v[i - 1, j]) * half_y
                b[i, j] = rho * ((dudx + dvdy) / dt - dudx**2 - 2 * dudy * dvdx - dvdy**2)
        relax_pressure(p, b, dx, dy, pressure_iterations)
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                push_x = (p[i, j + 1] - p[i, j - 1]) * (half_x / rho)
                push_y = (p[i + 1, j] - p[i - 1, j]) * (half_y / rho)
                u[i, j] = un[i, j] + dt * (transport(un, un, vn, i, j, nu, dx, dy) - push_x)
                v[i, j] = vn[i, j] + dt * (transport(vn, un, vn, i, j, nu, dx, dy) - push_y)
        u[0, :] = u[:, 0] = u[:, -1] = 0
        u[-1, :] = 1
        v[0, :] = v[-1, :] = v[:, 0] = v[:, -1] = 0
    return u, v, p


@njit
def lattice_boltzmann(f, obstacle, omega, steps):
    _, ny, nx = f.shape
    old, new = f, np.empty_like(f)
    speed = np.zeros((ny, nx))
    for n in range(steps):
        for y in range(ny):
            rows = (y - 1 if y > 0 else ny - 1, y, y + 1 if y < ny - 1 else 0)
            for x in range(nx):
                cols = (x - 1 if x > 0 else nx - 1, x, x + 1 if x < nx - 1 else 0)
                if obstacle[y, x]:
                    for i in range(9):
                        new[i, rows[CY[i] + 1], cols[CX[i] + 1]] = old[OPPOSITE[i], y, x]
                    continue
                rho = ux = uy = 0.0
                for i in range(9):
                    rho += old[i, y, x]
                    ux += CX[i] * old[i, y, x]
                    uy += CY[i] * old[i, y, x]
                ux /= rho
                uy /= rho
                speed2 = ux**2 + uy**2
                for i in range(9):
                    cu = CX[i] * ux + CY[i] * uy
                    feq = WEIGHTS[i] * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * speed2)
                    new[i, rows[CY[i] + 1], cols[CX[i] + 1]] = old[i, y, x] - omega * (old[i, y, x] - feq)
                if n == steps - 1:
                    speed[y, x] = math.sqrt(speed2)
        old, new = new, old
    if steps % 2:
        copy_into(f, old)
    return speed


@njit
def fill_halo(padded, z):
    """Copies `z` into the middle of `padded`, and its opposite edges around it."""
    ny, nx = z.shape
    for i in range(ny + 2):
        row = z[(i - 1) % ny]
        for j in range(nx):
            padded[i, j + 1] = row[j]
        padded[i, 0] = row[nx - 1]
        padded[i, nx + 1] = row[0]


@njit
def gray_scott(u, v, du, dv, feed, kill, dt, steps):
    ny, nx = u.shape
    old_u, old_v = np.empty((ny + 2, nx + 2)), np.empty((ny + 2, nx + 2))
    for _ in range(steps):
        fill_halo(old_u, u)
        fill_halo(old_v, v)
        for i in range(ny):
            for j in range(nx):
                uc, vc = old_u[i + 1, j + 1], old_v[i + 1, j + 1]
                lap_u = old_u[i, j + 1] + old_u[i + 2, j + 1] + old_u[i + 1, j] + old_u[i + 1, j + 2] - 4 * uc
                lap_v = old_v[i, j + 1] + old_v[i + 2, j + 1] + old_v[i + 1, j] + old_v[i + 1, j + 2] - 4 * vc
                reaction = uc * vc * vc
                u[i, j] = uc + dt * (du * lap_u - reaction + feed * (1 - uc))
                v[i, j] = vc + dt * (dv * lap_v + reaction - (feed + kill) * vc)
    return u, v


@njit
def shallow_water(eta, depth, g, drag, dt, dx, steps):
    ny, nx = eta.shape
    u, v = np.zeros((ny, nx + 1)), np.zeros((ny + 1, nx))
    flux_x, flux_y = np.zeros_like(u), np.zeros_like(v)
    highest = eta.copy()
    pull = g / dx
    for _ in range(steps):
        for i in range(ny):
            for j in range(nx - 1):
                speed = u[i, j + 1] - dt * (pull * (eta[i, j + 1] - eta[i, j]) + drag * u[i, j + 1])
                behind, ahead = depth[i, j] + eta[i, j], depth[i, j + 1] + eta[i, j + 1]
                u[i, j + 1] = speed
                flux_x[i, j + 1] = speed * (behind if speed > 0 else ahead)
        for i in range(ny - 1):
            for j in range(nx):
                speed = v[i + 1, j] - dt * (pull * (eta[i + 1, j] - eta[i, j]) + drag * v[i + 1, j])
                behind, ahead = depth[i, j] + eta[i, j], depth[i + 1, j] + eta[i + 1, j]
                v[i + 1, j] = speed
                flux_y[i + 1, j] = speed * (behind if speed > 0 else ahead)
        for i in range(ny):
            for j in range(nx):
                eta[i, j] -= dt / dx * (flux_x[i, j + 1] - flux_x[i, j] + flux_y[i + 1, j] - flux_y[i, j])
                highest[i, j] = max(highest[i, j], eta[i, j])
    return u, v, highest


@njit
def rusanov_flux(left, right, viscosity):
    return 0.25 * (left**2 + right**2) - (0.5 * max(abs(left), abs(right)) + viscosity) * (right - left)


@njit
def fill_fluxes(flux, u, viscosity):
    n = len(u)
    flux[0] = flux[n] = rusanov_flux(u[n - 1], u[0], viscosity)
    for i in range(n - 1):
        flux[i + 1] = rusanov_flux(u[i], u[i + 1], viscosity)


@njit
def burgers_1d(u0, nu, dt, dx, steps):
    n = len(u0)
    u, midpoint, flux = u0.copy(), np.empty(n), np.empty(n + 1)
    for _ in range(steps):
        fill_fluxes(flux, u, nu / dx)
        for i in range(n):
            midpoint[i] = u[i] - 0.5 * dt / dx * (flux[i + 1] - flux[i])
        fill_fluxes(flux, midpoint, nu / dx)
        for i in range(n):
            u[i] -= dt / dx * (flux[i + 1] - flux[i])
    return u


@njit
def clip_unit(value):
    return min(max(value, F4(0)), F4(1))


@njit
def demosaic(raw, black, white, red_gain, blue_gain):
    height, width = raw.shape
    rgb = np.empty((height, width, 3), F4)
    scale = 1 / (white - black)
    for y in range(height):
        up, down = abs(y - 1), y + 1 if y < height - 1 else y - 1
        for x in range(width):
            left, right = abs(x - 1), x + 1 if x < width - 1 else x - 1
            centre = float(raw[y, x])
            across, along = 0.5 * (raw[y, left] + raw[y, right]), 0.5 * (raw[up, x] + raw[down, x])
            if y % 2 == x % 2:
                corners = 0.25 * (raw[up, left] + raw[up, right] + raw[down, left] + raw[down, right])
                green = 0.5 * (across + along)
                red, blue = (corners, centre) if y % 2 else (centre, corners)
            else:
                green = centre
                red, blue = (along, across) if y % 2 else (across, along)
            rgb[y, x, 0] = clip_unit((red - black) * scale * red_gain)
            rgb[y, x, 1] = clip_unit((green - black) * scale)
            rgb[y, x, 2] = clip_unit((blue - black) * scale * blue_gain)
    return rgb


@njit
def warp(image, angle, distortion, fill):
    height, width, channels = image.shape
    cy, cx = (height - 1) / 2, (width - 1) / 2
    cos, sin, strength = math.cos(angle), math.sin(angle), distortion / (cx**2 + cy**2)
    out = np.empty_like(image)
    for i in range(height):
        for j in range(width):
            y, x = i - cy, j - cx
            stretch = 1 + strength * (x**2 + y**2)
            xs, ys = cx + stretch * (cos * x - sin * y), cy + stretch * (sin * x + cos * y)
            if xs < 0 or xs > width - 1 or ys < 0 or ys > height - 1:
                for c in range(channels):
                    out[i, j, c] = fill
                continue
            x0, y0 = min(int(xs), width - 2), min(int(ys), height - 2)
            wx, wy = F4(xs - x0), F4(ys - y0)
            for c in range(channels):
                top = image[y0, x0, c] * (F4(1) - wx) + image[y0, x0 + 1, c] * wx
                bottom = image[y0 + 1, x0, c] * (F4(1) - wx) + image[y0 + 1, x0 + 1, c] * wx
                out[i, j, c] = top * (F4(1) - wy) + bottom * wy
    return out


@njit
def tone_map(image, key, gamma, saturation):
    height, width, _ = image.shape
    total = 0.0
    for y in range(height):
        for x in range(width):
            total += math.log(0.2126 * image[y, x, 0] + 0.7152 * image[y, x, 1] + 0.0722 * image[y, x, 2] + 1)
    exposure = key / math.exp(total / (height * width))
    table = np.empty(4096, F4)
    for i in range(4096):
        table[i] = (i * exposure / (1 + i * exposure)) ** (1 / gamma)
    out = np.empty(image.shape, F4)
    for y in range(height):
        for x in range(width):
            colour = table[image[y, x, 0]], table[image[y, x, 1]], table[image[y, x, 2]]
            grey = (colour[0] + colour[1] + colour[2]) / F4(3)
            for c in range(3):
                out[y, x, c] = clip_unit((colour[c] - grey) * F4(saturation) + grey)
    return out


@njit
def rolling_statistics(readings, window, limit):
    """Running sums, so the cost does not grow with the window."""
    sensors, length = readings.shape
    mean, std = np.full(readings.shape, np.nan), np.full(readings.shape, np.nan)
    outliers = np.zeros(sensors, np.int64)
    for s in range(sensors):
        row = readings[s].copy()
        count, total, squares = 0, 0.0, 0.0
        for t in range(length):
            if not math.isnan(row[t]):
                count += 1
                total += row[t]
                squares += row[t] ** 2
            if t >= window and not math.isnan(row[t - window]):
                count -= 1
                total -= row[t - window]
                squares -= row[t - window] ** 2
            if t < window - 1:
                continue
            mean[s, t] = total / count
            std[s, t] = math.sqrt((squares - total * mean[s, t]) / (count - 1))
            if math.isnan(row[t]):
                readings[s, t] = mean[s, t]
            elif abs(row[t] - mean[s, t]) > limit * std[s, t]:
                outliers[s] += 1
    return mean, std, outliers


@njit
def adaptive_threshold(page, radius, percent):
    height, width = page.shape
    integral = np.zeros((height + 1, width + 1), np.int64)
    for y in range(height):
        running = 0
        for x in range(width):
            running += page[y, x]
            integral[y + 1, x + 1] = integral[y, x + 1] + running
    out = np.empty_like(page)
    for y in range(height):
        top, bottom = max(y - radius, 0), min(y + radius + 1, height)
        for x in range(width):
            left, right = max(x - radius, 0), min(x + radius + 1, width)
            total = integral[bottom, right] - integral[top, right] - integral[bottom, left] + integral[top, left]
            area = (bottom - top) * (right - left)
            out[y, x] = 0 if page[y, x] * area * 100 < total * (100 - percent) else 255
    return out


@njit
def k_means(points, centres, iterations):
    n, features = points.shape
    k = len(centres)
    labels, inertia = np.empty(n, np.int64), 0.0
    for _ in range(iterations):
        sums, counts, inertia = np.zeros((k, features)), np.zeros(k), 0.0
        for i in range(n):
            nearest, least = 0, np.inf
            for c in range(k):
                distance = 0.0
                for d in range(features):
                    distance += (points[i, d] - centres[c, d]) ** 2
                if distance < least:
                    nearest, least = c, distance
            labels[i] = nearest
            inertia += least
            counts[nearest] += 1
            for d in range(features):
                sums[nearest, d] += points[i, d]
        for c in range(k):
            if counts[c] > 0:
                for d in range(features):
                    centres[c, d] = sums[c, d] / counts[c]
    return labels, inertia


@njit
def accelerations(position, mass, softening):
    """Each pair is visited once."""
    out = np.zeros_like(position)
    for i in range(len(mass)):
        ax = ay = az = 0.0
        for j in range(i):
            dx = position[j, 0] - position[i, 0]
            dy = position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            distance2 = dx**2 + dy**2 + dz**2 + softening**2
            inverse_cube = 1 / (distance2 * math.sqrt(distance2))
            pull_on_i, pull_on_j = mass[j] * inverse_cube, mass[i] * inverse_cube
            ax += dx * pull_on_i
            ay += dy * pull_on_i
            az += dz * pull_on_i
            out[j, 0] -= dx * pull_on_j
            out[j, 1] -= dy * pull_on_j
            out[j, 2] -= dz * pull_on_j
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az
    return out


@njit
def n_body(position, velocity, mass, softening, dt, steps):
    energy = np.zeros(steps)
    acceleration = accelerations(position, mass, softening)
    for n in range(steps):
        for i in range(len(mass)):
            for d in range(3):
                velocity[i, d] += 0.5 * dt * acceleration[i, d]
                position[i, d] += dt * velocity[i, d]
        acceleration = accelerations(position, mass, softening)
        for i in range(len(mass)):
            for d in range(3):
                velocity[i, d] += 0.5 * dt * acceleration[i, d]
                energy[n] += 0.5 * mass[i] * velocity[i, d] ** 2
    return energy


@njit
def hillshade(elevation, cell, azimuth, altitude, snow_line):
    height, width = elevation.shape
    zenith, sun = math.radians(90 - altitude), math.radians(450 - azimuth)
    cos_zenith, sin_zenith = math.cos(zenith), math.sin(zenith)
    relief, ground = np.empty((height, width, 3)), np.empty((height, width), np.int64)
    for y in range(height):
        up, down = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            kind, shade = 0, 1.0
            if elevation[y, x] >= 0:
                left, right = max(x - 1, 0), min(x + 1, width - 1)
                dzdy = (elevation[down, x] - elevation[up, x]) / ((down - up) * cell)
                dzdx = (elevation[y, right] - elevation[y, left]) / ((right - left) * cell)
                slope, aspect = math.atan(math.sqrt(dzdx**2 + dzdy**2)), math.atan2(dzdy, -dzdx)
                shade = clip_unit(cos_zenith * math.cos(slope) + sin_zenith * math.sin(slope) * math.cos(sun - aspect))
                if math.degrees(slope) > 35:
                    kind = 1
                elif elevation[y, x] > snow_line:
                    kind = 2
                else:
                    kind = 3 if math.degrees(slope) > 12 else 4
            ground[y, x] = kind
            for c in range(3):
                relief[y, x, c] = PALETTE[kind, c] * (0.3 + 0.7 * shade)
    return relief, ground


PROGRAMS = {
    "wave 2-D": wave_2d,
    "heat 2-D": heat_2d,
    "heat 3-D": heat_3d,
    "cavity flow": cavity_flow,
    "lattice Boltzmann": lattice_boltzmann,
    "Gray-Scott": gray_scott,
    "shallow water": shallow_water,
    "Burgers 1-D": burgers_1d,
    "demosaic": demosaic,
    "bilinear warp": warp,
    "tone map": tone_map,
    "rolling statistics": rolling_statistics,
    "adaptive threshold": adaptive_threshold,
    "k-means": k_means,
    "n-body": n_body,
    "hillshade": hillshade,
}
