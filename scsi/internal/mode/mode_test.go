package mode

import "testing"

const allSettings = WriteCache | DescriptorSense | WriteProtect

var medium = Medium{Blocks: 1 << 33, BlockSize: 4096}

func TestWhatIsSensedCanBeSelected(t *testing.T) {
	for on := range allSettings + 1 {
		for _, ten := range []bool{false, true} {
			list := List(ten, false, medium.Descriptor(ten), Pages(AllPages, Current, on))
			got, problem := Select{Ten: ten, PageFormat: true, Medium: medium, Changeable: allSettings}.Parse(list)
			if problem.Failed() || got != (Selection{Named: allSettings, On: on}) {
				t.Errorf("settings %03b, ten %t: got %+v, %+v", on, ten, got, problem)
			}
		}
	}
}

// FuzzSelect checks that no list sets what cannot be changed.
func FuzzSelect(f *testing.F) {
	for _, ten := range []bool{false, true} {
		f.Add(List(ten, false, medium.Descriptor(ten), Pages(AllPages, Current, allSettings)), ten, uint8(allSettings), uint8(WriteCache))
	}
	f.Fuzz(func(t *testing.T, list []byte, ten bool, current, changeable uint8) {
		got, _ := Select{Ten: ten, PageFormat: true, Medium: medium, Current: Settings(current), Changeable: Settings(changeable)}.Parse(list)
		if got.Named&^Settings(changeable) != 0 || got.On&^got.Named != 0 {
			t.Errorf("got %+v", got)
		}
	})
}
