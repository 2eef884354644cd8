package slots

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headway-gateway/headway/kvtier"
)

const sampleContents = "what the engine wrote"

var sampleHeader = &header{
	scope: scope{"2419329067823cab5b4e5ac5dd18a6ab", kind{"sha256:00", "f16/f16, 1-way, format 2"}}, ID: "SAMPLE",
	Prefix: kvtier.Prefix{1, 1 << 63}, Tokens: 130, Recompute: time.Second, Asked: time.Date(2026, 12, 29, 3, 0, 0, 0, time.UTC), Bytes: int64(len(sampleContents)),
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sample(t *testing.T) []byte {
	stored, err := os.ReadFile("testdata/version1.slot")
	must(t, err)
	return stored
}

func TestAFileOfVersion1Opens(t *testing.T) {
	h, err := readHeader(bytes.NewReader(sample(t)), ownerOf("search")+"/SAMPLE.slot")
	if err != nil || !reflect.DeepEqual(h, sampleHeader) {
		t.Fatalf("its header is %+v, %v", h, err)
	}
	var contents strings.Builder
	if err := readFile(&contents, bytes.NewReader(sample(t)), h); err != nil || contents.String() != sampleContents {
		t.Errorf("it holds %q, %v", contents.String(), err)
	}
}

func TestEveryChangedByteAndEveryCutShows(t *testing.T) {
	for i := range sample(t) {
		changed := sample(t)
		changed[i] ^= 4
		for _, stored := range [][]byte{changed, sample(t)[:i]} {
			if err := readFile(io.Discard, bytes.NewReader(stored), sampleHeader); !errors.Is(err, errDamaged) && !errors.Is(err, errNewer) {
				t.Fatalf("with a fault at byte %d: %v", i, err)
			}
		}
	}
}

func TestAFileThatIsMovedToAnotherTenantsFolderIsRefused(t *testing.T) {
	if _, err := readHeader(bytes.NewReader(sample(t)), ownerOf("other")+"/SAMPLE.slot"); !errors.Is(err, errDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestANewerFileIsRefusedAsSuch(t *testing.T) {
	stored := sample(t)
	stored[4] = 2
	if _, err := readHeader(bytes.NewReader(stored), sampleHeader.key()); err == nil || !strings.Contains(err.Error(), "newer version of Headway: its format is 2") {
		t.Errorf("got %v", err)
	}
}

func TestACacheIsKnownByItsTypesOrElseAsOther(t *testing.T) {
	start := []uint32{llamaMagic, 2, 1, 77} // with one token
	for want, rest := range map[string][]uint32{
		"q8_0/f16, 2-way, format 2":           {2, 0, 1, 0, 1, 1, 0, 1, 8, 4, 0, 99, 1},
		"f32/f32 transposed, 1-way, format 2": {1, 1, 0, 1, 0, 1, 1, 0, 4, 0, 99, 0},
		"other, 1-way, format 2":              {1, 0, 0, 0, 24}, // a recurrent model's cell has no sequence
	} {
		file, _ := binary.Append(nil, binary.LittleEndian, slices.Concat(start, rest))
		if got, err := readLayout(bytes.NewReader(file)); err != nil || got.String() != want {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
}
