// Package e2e tests the built binary as operators run it: as a process, behind
// real nginx, HAProxy and Traefik, and in front of a server that chooses
// protocols as Argo CD does.
//
// The tests find other programs on PATH. TEST_FULL=1 selects full sizes, and
// SOAK_DURATION sets the length of TestSoak.
package e2e
