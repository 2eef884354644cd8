package config

import (
	"errors"
	"strconv"
	"strings"
)

// A Size is a number of bytes. In the file it may have a unit: KiB, MiB, GiB, or KB, MB, GB.
type Size int

var units = map[string]float64{
	"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30,
}

// String returns the size in the largest binary unit that divides it.
func (s Size) String() string {
	for i, unit := range []string{" GiB", " MiB", " KiB"} {
		if step := Size(1 << (30 - 10*i)); s != 0 && s%step == 0 {
			return strconv.Itoa(int(s/step)) + unit
		}
	}
	return strconv.Itoa(int(s)) + " bytes"
}

func parseSize(text string) (Size, error) {
	number := strings.TrimRight(strings.ToLower(text), "kmgib")
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	unit := units[strings.ToLower(text)[len(number):]]
	if err != nil || unit == 0 || !(n >= 0 && n*unit < 1<<50) {
		return 0, errors.New("not a size")
	}
	return Size(n * unit), nil
}
