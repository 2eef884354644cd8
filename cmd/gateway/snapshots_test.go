package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headway-gateway/headway/internal/snapshot"
)

func TestTheListOfSnapshotsSaysWhatAChangeWouldDo(t *testing.T) {
	valid, stale := snapshot.Verdict{State: "valid"}, snapshot.Verdict{State: "stale", Reason: "kernel was 6.1, is 6.12"}
	var p page
	showSnapshotList(&p, snapshot.Report{Snapshots: []snapshot.Listed{
		{ID: "a", Pool: "chat", Bytes: 3 << 20, Local: true, Verdict: valid, Planned: &stale},
		{ID: "b", Pool: "chat\x1b", Shared: true, Verdict: stale, Planned: &valid},
	}})
	const want = "SNAPSHOT\tPOOL\tTAKEN\tSIZE\tWHERE\tSTATE\n" +
		"a\tchat\t-\t3 MiB\there\tvalid\n" +
		"b\tchat\\x1b\t-\t0 MiB\tshared\tstale: kernel was 6.1, is 6.12\n" +
		"The change would invalidate a: kernel was 6.1, is 6.12.\n" +
		"The change would make b valid.\n"
	if p.String() != want {
		t.Errorf("got\n%s\nwant\n%s", p.String(), want)
	}
}

func TestSnapshotCommandsNameWhatIsWrong(t *testing.T) {
	file := filepath.Join(t.TempDir(), "headway.yaml")
	if err := os.WriteFile(file, []byte("stateDir: state\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{
		"snapshots --upgrade kernel":   "must have the form FIELD=VALUE",
		"snapshots --upgrade kernal=6": `"kernal" is not one of`,
		"snapshots --planned absent":   "absent: no such file",
		"bench snapshot":               "no pool has launch.sandbox",
		"bench snapshot --rounds 0":    "--rounds must be more than 0",
	} {
		root := newRoot()
		root.SetArgs(append(strings.Fields(args), "--config", file))
		if err := root.Execute(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
