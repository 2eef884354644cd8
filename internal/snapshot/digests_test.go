package snapshot

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"testing"
)

func newTree(t testing.TB) string {
	dir := t.TempDir()
	write(t, dir+"/lib/a", "one")
	must(t, os.Symlink("lib/a", dir+"/link"))
	must(t, os.Symlink("..", dir+"/lib/loop"))
	must(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	return dir
}

func digestNow(t testing.TB, d *digests, path string) string {
	t.Helper()
	measured, err := d.measure(t.Context(), path)
	must(t, err)
	return measured.Digest
}

func TestADigestFollowsContentsAndNotThePlace(t *testing.T) {
	d := newDigests(t.TempDir())
	first := digestNow(t, d, newTree(t))
	for name, change := range map[string]func(dir string){
		"a byte":      func(dir string) { overwrite(t, dir+"/lib/a") },
		"a new file":  func(dir string) { write(t, dir+"/lib/b", "") },
		"a lost file": func(dir string) { must(t, os.Remove(dir+"/lib/a")) },
		"a name":      func(dir string) { must(t, os.Rename(dir+"/lib/a", dir+"/lib/b")) },
		"a mode":      func(dir string) { must(t, os.Chmod(dir+"/lib/a", 0o600)) },
		"a link": func(dir string) {
			must(t, os.Remove(dir+"/link"))
			must(t, os.Symlink("lib/b", dir+"/link"))
		},
	} {
		dir := newTree(t)
		if digestNow(t, d, dir) != first {
			t.Fatal("a copy has another digest")
		}
		if change(dir); digestNow(t, d, dir) == first {
			t.Errorf("%s does not show", name)
		}
	}
}

func TestALinkThatIsListedIsFollowedWhereverItNowLeads(t *testing.T) {
	d, dir := newDigests(t.TempDir()), newTree(t)
	first := digestNow(t, d, dir+"/link")
	write(t, dir+"/lib/b", "two")
	must(t, os.Remove(dir+"/link"))
	must(t, os.Symlink("lib/b", dir+"/link"))
	if digestNow(t, d, dir+"/link") == first {
		t.Error("the digest is as before")
	}
}

func TestOnlyChangedFilesAreReadAgain(t *testing.T) {
	dir := newTree(t)
	files, err := walk(t.Context(), dir+"/lib")
	must(t, err)
	known := map[stamp]sum{files[1].stamp: {1}}
	for _, wantKnown := range []bool{true, false} {
		sums, err := sumFiles(t.Context(), dir+"/lib", files, known)
		if err != nil || (sums[1] == sum{1}) != wantKnown {
			t.Errorf("%s has the sum %x, %v", files[1].name, sums[1], err)
		}
		overwrite(t, dir+"/lib/a")
		files, err = walk(t.Context(), dir+"/lib")
		must(t, err)
	}
}

func TestACutCacheIsIgnored(t *testing.T) {
	d, dir := newDigests(t.TempDir()), newTree(t)
	want := digestNow(t, d, dir)
	must(t, os.Truncate(d.cacheOf(dir), 30))
	if _, err := d.recall(t.Context(), dir); err == nil || digestNow(t, d, dir) != want {
		t.Error("it was believed")
	}
}

func TestACPUIsKnownByItsModelAndFeatures(t *testing.T) {
	for cpuinfo, want := range map[string]string{
		"vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 106\ncpu MHz\t\t: 2593.9\nflags\t\t: sse avx\n\nmodel\t: 1\n": " GenuineIntel 6 106, avx sse",
		"BogoMIPS\t: 243.75\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n":                              " 0x41 0xd0c, asimd fp",
	} {
		if model, features := describeCPU(cpuinfo); model+", "+features != runtime.GOARCH+want {
			t.Errorf("got %q and %q, want %q", model, features, want)
		}
	}
}

// BenchmarkConfirm is what a restore pays for 10,000 files.
func BenchmarkConfirm(b *testing.B) {
	dir := b.TempDir()
	for i := range 10_000 {
		write(b, fmt.Sprintf("%s/%d/%d.py", dir, i/10, i), "")
	}
	measured, err := newDigests(b.TempDir()).measure(b.Context(), dir)
	must(b, err)
	for b.Loop() {
		must(b, reading{trees: []tree{measured}}.confirm(b.Context()))
	}
}
