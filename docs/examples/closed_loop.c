/* A random policy flies the example quadrotor, with and without its exported shield.
 *
 *     saferl export --shield --c shield
 *     gcc -std=c99 -O2 -Ishield closed_loop.c shield/saferl.c -lm -o closed_loop && ./closed_loop
 *
 * On hardware, sense() and actuate() would talk to the sensors and the motors.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "saferl.h"

enum { X, Z, TILT, VX, VZ, SPIN, EPISODES = 300, STEPS = 200 };

static double plant[6];

static double uniform(double low, double high) { return low + (high - low) * rand() / RAND_MAX; }

static double normal(void) { return sqrt(-2 * log(uniform(1e-12, 1))) * cos(uniform(0, 6.283185307)); }

static void take_off(void) {
    static const double spread[6] = {0.3, 0.2, 0.05, 0.1, 0.1, 0.1};
    for (int i = 0; i < 6; i++) plant[i] = (i == Z) + uniform(-spread[i], spread[i]);
}

static void sense(float *obs) {
    static const double noise[6] = {0.003, 0.003, 0.002, 0.01, 0.01, 0.01};
    for (int i = 0; i < 6; i++) obs[i] = (float)(plant[i] + noise[i] * normal());
}

/* One period of tasks/quadrotor.py. */
static void actuate(const float *thrust) {
    for (int half = 0; half < 2; half++) {
        const double lift = (thrust[0] + thrust[1]) / 0.5, dt = 0.02;
        plant[VX] += dt * (lift * sin(plant[TILT]) - 0.1 * plant[VX]);
        plant[VZ] += dt * (lift * cos(plant[TILT]) - 9.81 - 0.1 * plant[VZ]);
        plant[SPIN] += dt * 0.15 * (thrust[0] - thrust[1]) / 0.01;
        for (int i = X; i <= TILT; i++) plant[i] += dt * plant[VX + i];
    }
}

static int flight_crashes(int shielded) {
    float obs[SAFERL_OBSERVATIONS], proposed[SAFERL_ACTIONS], action[SAFERL_ACTIONS];
    saferl_state state;
    saferl_reset(&state);
    take_off();
    for (int step = 0; step <= STEPS; step++) {
        sense(obs);
        if (fabsf(obs[X]) > 1.5f || obs[Z] < 0.25f || obs[Z] > 2.5f || fabsf(obs[TILT]) > 0.5f) return 1;
        for (int i = 0; i < SAFERL_ACTIONS; i++) {
            if (step == 0 || uniform(0, 1) < 0.2) proposed[i] = (float)uniform(1, 4);
        }
        if (saferl_step(&state, obs, proposed, action) < 0) {
            actuate(action); /* the safe action, and then the machine must be stopped */
            fputs("A sensor has failed.\n", stderr);
            exit(2);
        }
        actuate(shielded ? action : proposed);
    }
    return 0;
}

int main(void) {
    if (saferl_self_test() != 0) {
        fputs("The shield failed its self-test.\n", stderr);
        return 1;
    }
    for (int shielded = 0; shielded <= 1; shielded++) {
        int crashes = 0;
        for (int episode = 0; episode < EPISODES; episode++) crashes += flight_crashes(shielded);
        printf("%s: %d of %d flights crashed\n", shielded ? "shielded" : "alone", crashes, EPISODES);
    }
    return 0;
}
