/** Create a WAV file from blocks of mono 16-bit samples. */
export function createWavFile(blocks, sampleRate, name) {
  const byteCount = blocks.reduce((sum, block) => sum + block.byteLength, 0);
  const uint32 = (...numbers) => new Uint32Array(numbers);
  const uint16 = (...numbers) => new Uint16Array(numbers);
  const header = [
    ...["RIFF", uint32(36 + byteCount), "WAVE"],
    ...["fmt ", uint32(16), uint16(1, 1), uint32(sampleRate, 2 * sampleRate), uint16(2, 16)],
    ...["data", uint32(byteCount)],
  ];
  return new File([...header, ...blocks], name, { type: "audio/wav" });
}
