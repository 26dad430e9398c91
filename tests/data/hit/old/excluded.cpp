/* HIT_START
 * BUILD: %t %s EXCLUDE_HIP_PLATFORM all
 * TEST: %t
 * HIT_END
 */
#error This is never built.
