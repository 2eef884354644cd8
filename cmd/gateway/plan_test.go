package main

import (
	"strings"
	"testing"
)

func TestCheckAndPlanFollowManifestsAndSayWhereTheyDoNot(t *testing.T) {
	const file, note = "../../examples/manifests.yaml", "ClusterQueue speech, spec.queueingStrategy: is not honoured"
	for want, args := range map[string][]string{
		"is valid":                  {"check", "--config", file},
		"Jobs that never finish: 0": {"plan", "--config", file, "../../examples/jobs.csv"},
	} {
		if out, err := command(t, args...).CombinedOutput(); err != nil || !strings.Contains(string(out), want) || !strings.Contains(string(out), note) {
			t.Errorf("%v printed %q (%v)", args, out, err)
		}
	}
}
